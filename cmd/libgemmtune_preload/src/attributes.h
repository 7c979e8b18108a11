// Checks that a descriptor of cuBLASLt's asks for nothing that the shim does not know of.
//
// Each version of the library adds attributes. So the shim asks the loaded library which ones it
// has, and takes their defaults from a new descriptor.
#ifndef SHIM_ATTRIBUTES_H
#define SHIM_ATTRIBUTES_H

#include <stddef.h>
#include <stdint.h>

// cublasLtMatmulDescGetAttribute or cublasLtMatrixLayoutGetAttribute
typedef int (*attribute_getter)(void* descriptor, int attribute, void* value, size_t bytes,
                                size_t* bytes_written);

enum { MAX_ATTRIBUTES = 64, MAX_ATTRIBUTE_BYTES = 32 };

// The attributes of one kind of descriptor that must keep their defaults.
typedef struct {
  attribute_getter get;
  int count;
  struct other_attribute {
    int number;
    size_t bytes;
    char default_value[MAX_ATTRIBUTE_BYTES];
    char obstacle[80];
  } list[MAX_ATTRIBUTES];
} other_attributes;

// Lists the attributes of a new descriptor, except for those whose bits are set in known.
// The kind names the descriptor in messages.
void list_other_attributes(other_attributes* others, attribute_getter get, void* descriptor,
                           uint64_t known, const char* kind);

// Returns why a call with this descriptor cannot be served, or null.
const char* check_other_attributes(const other_attributes* others, void* descriptor);

#endif
