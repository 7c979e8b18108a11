#include "request.h"

#include <string.h>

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

static int pass_on_without_engine(void) {
  warn_if_invariance_is_lost();
  return PASS_ON;
}

static const gemmtune_route* route_of_obstacle(const gemmtune_call* call) {
  const gemmtune_route* route = find_route(call);
  return route ? route : ask(call, &(gemmtune_site){0});
}

int pass_on(const request* r, const char* obstacle) {
  if (engine_is_given_up()) return pass_on_without_engine();
  const gemmtune_route* route = route_of_obstacle(&(gemmtune_call){.obstacle = obstacle});
  if (route && route->wants_call) {
    gemmtune_call described = r->call;
    described.obstacle = obstacle;
    if (has_room_for(&described)) route = route_of_obstacle(&described);
  }
  if (!route) return pass_on_without_engine();
  count(&route->eager);
  return PASS_ON;
}

static bool overlaps_output(const gemmtune_template* t, const gemmtune_pointers* p, int operand) {
  const uintptr_t start = (uintptr_t)p->operands[operand];
  const uintptr_t output = (uintptr_t)p->operands[GEMMTUNE_CALL_D];
  return operand != GEMMTUNE_CALL_D && start < output + t->operand_bytes[GEMMTUNE_CALL_D] &&
         output < start + t->operand_bytes[operand];
}

// Serves an eager call without entering Go, if the template holds for it. Reports whether it did.
static bool serve_from_template(const gemmtune_template* t, const gemmtune_pointers* p) {
  const float *alpha = p->alpha, *beta = p->beta;
  if (!t || !alpha || !beta || *alpha != 1 || *beta != 0) return false;

  char param[t->param_bytes];
  memcpy(param, t->param, sizeof param);
  for (const gemmtune_gap* gap = t->gaps; gap < t->gaps + t->gap_count; gap++) {
    const uintptr_t address = (uintptr_t)p->operands[gap->operand];
    if (address == 0 || address % t->alignment != 0) return false;
    if (overlaps_output(t, p, gap->operand)) return false;
    memcpy(param + gap->offset, &address, sizeof address);
  }
  return launch_kernel(t, param, p->stream);
}

// Takes the step that a route gives for a request.
static int follow(const gemmtune_route* route, request* r, bool capturing) {
  const gemmtune_step* step = capturing ? &route->captured : &route->eager;
  if (step->action == GEMMTUNE_PASS_ON) {
    count(step);
    return PASS_ON;
  }

  const char* obstacle = r->complete ? r->complete(r) : NULL;
  if (obstacle) return pass_on(r, obstacle);
  if (step->action == GEMMTUNE_REFUSE) {
    count(step);
    return STATUS_NOT_SUPPORTED;
  }

  const bool served = !capturing && serve_from_template(route->launch_template, &r->pointers);
  switch (served ? GEMMTUNE_SERVED : load_engine()->serve(route, &r->pointers)) {
    case GEMMTUNE_SERVED:
      count(step);
      return STATUS_SUCCESS;
    case GEMMTUNE_DECLINED:
      return PASS_ON;
    default:
      return STATUS_EXECUTION_FAILED;
  }
}

// Reports whether a route treats a captured call differently from an eager one.
static bool capture_matters(const gemmtune_route* route) {
  return route->eager.action != route->captured.action || route->launch_template;
}

int attempt(request* r) {
  if (engine_is_given_up()) return pass_on_without_engine();
  const uintptr_t stream = r->pointers.stream;
  if (stream == STREAM_PER_THREAD) return pass_on(r, "the stream is the per-thread default stream");
  const char* obstacle = current_context(&r->call.context);
  if (obstacle) return pass_on(r, obstacle);

  const gemmtune_route* route = find_route(&r->call);
  const bool capturing = (!route || capture_matters(route)) && is_capturing(stream);
  if (!route || (capturing && route->captured.action == GEMMTUNE_ASK_AGAIN)) {
    gemmtune_site site = {.cublaslt = r->cublaslt_path, .stream = stream, .capturing = capturing};
    if (!has_room_for(&r->call)) return pass_on(r, "the program has made too many different calls");
    obstacle = current_gpu(&site.ordinal);
    if (obstacle) return pass_on(r, obstacle);
    route = ask(&r->call, &site);
  }
  return route ? follow(route, r, capturing) : pass_on_without_engine();
}
