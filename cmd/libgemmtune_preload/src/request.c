#include "request.h"

#include "cublas_abi.h"
#include "driver.h"
#include "engine.h"
#include "routes.h"

static void count(const gemmtune_step* step) {
  if (step->calls) __atomic_fetch_add(step->calls, 1, __ATOMIC_RELAXED);
}

// Gets a call's route from the engine, and keeps it. Returns null if there is no engine.
static const gemmtune_route* ask(const gemmtune_call* call, const gemmtune_site* site) {
  const gemmtune_router* router = load_engine();
  const gemmtune_route* route = router ? router->route(call, site) : NULL;
  if (route) {
    keep_route(call, route);
  } else {
    give_up_engine();
  }
  return route;
}

int pass_on(const char* obstacle) {
  if (engine_is_given_up()) return PASS_ON;
  const gemmtune_call call = {.obstacle = obstacle};
  const gemmtune_route* route = find_route(&call);
  if (!route) route = ask(&call, &(gemmtune_site){0});
  if (route) count(&route->eager);
  return PASS_ON;
}

// Takes the step that a route gives for a request.
static int follow(const gemmtune_route* route, request* r) {
  const bool capture_matters = route->eager.action != route->captured.action;
  const gemmtune_step* step =
      capture_matters && is_capturing(r->pointers.stream) ? &route->captured : &route->eager;
  if (step->action == GEMMTUNE_PASS_ON) {
    count(step);
    return PASS_ON;
  }

  const char* obstacle = r->complete ? r->complete(r) : NULL;
  if (obstacle) return pass_on(obstacle);
  if (step->action == GEMMTUNE_REFUSE) {
    count(step);
    return STATUS_NOT_SUPPORTED;
  }

  switch (load_engine()->serve(route, &r->pointers)) {
    case GEMMTUNE_SERVED:
      count(step);
      return STATUS_SUCCESS;
    case GEMMTUNE_DECLINED:
      return PASS_ON;
    default:
      return STATUS_EXECUTION_FAILED;
  }
}

int attempt(request* r) {
  if (engine_is_given_up()) return PASS_ON;
  const uintptr_t stream = r->pointers.stream;
  if (stream == STREAM_PER_THREAD) return pass_on("the stream is the per-thread default stream");
  const char* obstacle = current_context(&r->call.context);
  if (obstacle) return pass_on(obstacle);

  const gemmtune_route* route = find_route(&r->call);
  if (!route) {
    gemmtune_site site = {.cublaslt = r->cublaslt_path, .stream = stream};
    if (!has_room_for(&r->call)) return pass_on("the program has made too many different calls");
    obstacle = current_gpu(&site.ordinal);
    if (obstacle) return pass_on(obstacle);
    site.capturing = is_capturing(stream);
    route = ask(&r->call, &site);
  }
  return route ? follow(route, r) : PASS_ON;
}
