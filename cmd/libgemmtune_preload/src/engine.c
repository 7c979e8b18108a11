#include "engine.h"

#include <dlfcn.h>
#include <limits.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define TEXT_OF(name) #name
#define EXPANDED_TEXT_OF(macro) TEXT_OF(macro)

// The Python package looks for this symbol, to learn whether the shim is in the process already.
__attribute__((visibility("default"))) const int gemmtune_preload_marker = 1;

// This is the shim's folder with a final slash, or "" if that is unknown.
static char folder[PATH_MAX];
static const gemmtune_router* router;
static atomic_bool given_up;

// The shim's path may be relative or a link, and may mean something else by the first GEMM.
__attribute__((constructor)) static void find_folder(void) {
  Dl_info info;
  if (dladdr(folder, &info) && realpath(info.dli_fname, folder)) {
    strrchr(folder, '/')[1] = '\0';
  } else {
    folder[0] = '\0';
  }
}

void give_up_engine(void) { given_up = true; }

bool engine_is_given_up(void) { return given_up; }

// Reports whether a switch is unset, or has a value that Go's strconv.ParseBool takes for false.
static bool is_off(const char* value) {
  return !value || !*value || strcmp(value, "0") == 0 || strcasecmp(value, "f") == 0 ||
         strcasecmp(value, "false") == 0;
}

void warn_if_invariance_is_lost(void) {
  static atomic_bool checked;
  if (checked || atomic_exchange(&checked, true)) return;
  if (is_off(getenv("GEMMTUNE_BATCH_INVARIANT"))) return;
  fputs(
      "gemmtune: NOT BATCH-INVARIANT: this process's GEMMs go to cuBLAS, so their results may "
      "depend on the batch: it was forked after a GEMM, or gemmtune could not be loaded\n",
      stderr);
}

static void load(void) {
  pthread_atfork(NULL, NULL, give_up_engine);

  char path[PATH_MAX + sizeof "libgemmtune.so"];
  snprintf(path, sizeof path, "%slibgemmtune.so", folder);
  void* library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  router = library ? dlsym(library, EXPANDED_TEXT_OF(GEMMTUNE_ROUTER)) : NULL;
  if (!router) {
    fprintf(stderr,
            "gemmtune: every call goes to cuBLAS, because the preload library needs the "
            "libgemmtune.so of its own build beside it: %s\n",
            dlerror());
  }
}

const gemmtune_router* load_engine(void) {
  static pthread_once_t loaded = PTHREAD_ONCE_INIT;
  pthread_once(&loaded, load);
  return router;
}
