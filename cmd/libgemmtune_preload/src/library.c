// RTLD_NEXT would not do here. It misses a library that was opened with RTLD_LOCAL, as Python's
// extensions are, and it finds a second copy of the shim before the real library. Nor would a
// file's name, because a wheel may rename the libraries that it bundles.
#include "library.h"

#include <dlfcn.h>
#include <link.h>
#include <stdlib.h>
#include <string.h>

void* find_function(void* handle, const char* name) {
  void* function = dlsym(handle, name);
  if (!function) dlerror();  // the program must not find our error
  return function;
}

// Returns the path of the object that holds an address, or null.
static const char* path_of(const void* address) {
  Dl_info info;
  return address && dladdr(address, &info) ? info.dli_fname : NULL;
}

typedef struct loaded_object {
  struct loaded_object* previous;
  char path[];
} loaded_object;

// The loader holds a lock during this callback, so the objects are opened only afterwards.
static int list_object(struct dl_phdr_info* info, size_t size, void* list) {
  (void)size;
  loaded_object** last = list;
  loaded_object* object = malloc(sizeof *object + strlen(info->dlpi_name) + 1);
  if (object) {
    object->previous = *last;
    strcpy(object->path, info->dlpi_name);
    *last = object;
  }
  return 0;
}

// Opens the library that defines a symbol for a loaded object, or returns null.
static void* open_definer(const char* path, const char* symbol, const char* version) {
  void* object = dlopen(path, RTLD_LAZY | RTLD_NOLOAD);
  if (!object) return NULL;
  const char* definer = path_of(version ? dlvsym(object, symbol, version) : dlsym(object, symbol));
  void* handle = definer ? dlopen(definer, RTLD_LAZY | RTLD_NOLOAD) : NULL;
  dlclose(object);
  return handle;
}

// Finds a library by a symbol that the shim does not define. The search starts with the object
// that was loaded last, because any other stand-in for cuBLAS was preloaded, and so comes early.
static real_library find_library(const char* symbol, const char* version) {
  loaded_object* last = NULL;
  dl_iterate_phdr(list_object, &last);

  real_library library = {0};
  while (last) {
    loaded_object* object = last;
    if (!library.handle) library.handle = open_definer(object->path, symbol, version);
    last = object->previous;
    free(object);
  }
  dlerror();

  if (library.handle) {
    const char* path = path_of(find_function(library.handle, "cublasLtGetProperty"));
    library.cublaslt_path = path ? realpath(path, NULL) : NULL;
  }
  return library;
}

real_library find_cublas(cublas_version version) {
  static const char* const names[VERSION_COUNT] = {NULL, "libcublas.so.12", "libcublas.so.13"};
  return find_library("cublasGetProperty", names[version]);
}

real_library find_cublaslt(cublas_version version) {
  static const char* const names[VERSION_COUNT] = {NULL, "libcublasLt.so.12", "libcublasLt.so.13"};
  return find_library("cublasLtGetProperty", names[version]);
}
