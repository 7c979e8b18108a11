#include "attributes.h"

#include <stdio.h>
#include <string.h>

#include "cublas_abi.h"

void list_other_attributes(other_attributes* others, attribute_getter get, void* descriptor,
                           uint64_t known, const char* kind) {
  others->get = get;
  others->count = 0;
  for (int number = 0; number < MAX_ATTRIBUTES; number++) {
    size_t bytes = 0;
    if (known >> number & 1 || get(descriptor, number, NULL, 0, &bytes) != STATUS_SUCCESS) continue;

    // An attribute that is too long to read fails every check, which is the safe outcome.
    struct other_attribute* other = &others->list[others->count++];
    other->number = number;
    other->bytes = bytes < MAX_ATTRIBUTE_BYTES ? bytes : MAX_ATTRIBUTE_BYTES;
    get(descriptor, number, other->default_value, other->bytes, &bytes);
    snprintf(other->obstacle, sizeof other->obstacle, "attribute %d of a %s is not supported",
             number, kind);
  }
}

const char* check_other_attributes(const other_attributes* others, void* descriptor) {
  for (int i = 0; i < others->count; i++) {
    const struct other_attribute* other = &others->list[i];
    char value[MAX_ATTRIBUTE_BYTES];
    size_t written;
    if (others->get(descriptor, other->number, value, other->bytes, &written) != STATUS_SUCCESS ||
        memcmp(value, other->default_value, other->bytes) != 0) {
      return other->obstacle;
    }
  }
  return NULL;
}
