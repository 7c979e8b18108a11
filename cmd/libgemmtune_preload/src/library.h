// Finds NVIDIA's own libraries among those that the program has loaded.
#ifndef SHIM_LIBRARY_H
#define SHIM_LIBRARY_H

// The version of cuBLAS that a caller was linked with. A process can hold both 12 and 13.
typedef enum { UNVERSIONED, VERSION_12, VERSION_13, VERSION_COUNT } cublas_version;

typedef struct {
  void* handle;
  // This is the path of the cuBLASLt that the library is or uses, or null.
  char* cublaslt_path;
} real_library;

// These return a library whose handle is null if none of that version is loaded.
real_library find_cublas(cublas_version version);
real_library find_cublaslt(cublas_version version);

// Returns the address of a library's function, or null.
void* find_function(void* handle, const char* name);

#endif
