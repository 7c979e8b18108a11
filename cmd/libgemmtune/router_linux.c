// The router that the preload library's shim looks up. It reaches Go through the guards.
#include "router.h"

#include <pthread.h>
#include <stdlib.h>

#include "_cgo_export.h"
#include "guard.h"

static gemmtune_status go_at_exit(void* unused) {
  (void)unused;
  gemmtune_go_at_exit();
  return GEMMTUNE_OK;
}

static void at_exit(void) { gemmtune_guard_lengthy(go_at_exit, NULL); }

// CUDA and cuBLAS have started by the first GEMM, so this handler runs before their own.
static void register_at_exit(void) { atexit(at_exit); }

typedef struct {
  const gemmtune_call* call;
  const gemmtune_site* site;
  const gemmtune_route* route;
} route_arguments;

static gemmtune_status go_route(void* pointer) {
  route_arguments* a = pointer;
  a->route = gemmtune_go_route(a->call, a->site);
  return GEMMTUNE_OK;
}

static const gemmtune_route* route(const gemmtune_call* call, const gemmtune_site* site) {
  static pthread_once_t registered = PTHREAD_ONCE_INIT;
  route_arguments a = {call, site, NULL};
  gemmtune_guard_lengthy(go_route, &a);
  pthread_once(&registered, register_at_exit);
  return a.route;
}

typedef struct {
  const gemmtune_route* route;
  const gemmtune_pointers* pointers;
  gemmtune_outcome outcome;
} serve_arguments;

static gemmtune_status go_serve(void* pointer) {
  serve_arguments* a = pointer;
  a->outcome = gemmtune_go_serve(a->route->go_route, a->pointers);
  return GEMMTUNE_OK;
}

static gemmtune_outcome serve(const gemmtune_route* route, const gemmtune_pointers* pointers) {
  serve_arguments a = {route, pointers, GEMMTUNE_DECLINED};
  gemmtune_guard_brief(go_serve, &a);
  return a.outcome;
}

const gemmtune_router GEMMTUNE_ROUTER = {route, serve};
