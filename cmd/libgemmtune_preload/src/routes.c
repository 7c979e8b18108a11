// This is a hash table with open addressing, from which nothing is ever removed.
#include "routes.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

// The table is at most half full, but for the few obstacles and the calls that race to be last.
enum { SLOT_BITS = 17, SLOTS = 1 << SLOT_BITS, MAX_CALLS = SLOTS / 2 };

typedef struct {
  gemmtune_call call;
  _Atomic(const gemmtune_route*) route;
  _Atomic int64_t asked_ns;
} entry;

static _Atomic(entry*) slots[SLOTS];
static atomic_int entry_count;

static int64_t now_ns(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

static size_t hash(const gemmtune_call* call) {
  const uint64_t golden_ratio = 0x9e3779b97f4a7c15;
  uint64_t h = 0;
  for (size_t offset = 0; offset < sizeof *call; offset += sizeof(uint64_t)) {
    uint64_t word;
    memcpy(&word, (const char*)call + offset, sizeof word);
    h = (h + word) * golden_ratio;
  }
  return h >> (64 - SLOT_BITS);
}

// Returns a call's entry, or null. Either way, *slot is set to where the search ended.
static entry* find_entry(const gemmtune_call* call, size_t* slot) {
  for (*slot = hash(call);; *slot = (*slot + 1) % SLOTS) {
    entry* e = slots[*slot];
    if (!e || memcmp(&e->call, call, sizeof *call) == 0) return e;
  }
}

const gemmtune_route* find_route(const gemmtune_call* call) {
  size_t slot;
  const entry* e = find_entry(call, &slot);
  if (!e) return NULL;
  const gemmtune_route* route = e->route;
  return route->lifetime_ns != 0 && now_ns() - e->asked_ns >= route->lifetime_ns ? NULL : route;
}

bool has_room_for(const gemmtune_call* call) {
  size_t slot;
  return entry_count < MAX_CALLS || find_entry(call, &slot);
}

void keep_route(const gemmtune_call* call, const gemmtune_route* route) {
  entry* fresh = malloc(sizeof *fresh);
  if (!fresh) return;
  *fresh = (entry){*call, route, now_ns()};

  for (;;) {
    size_t slot;
    entry* e = find_entry(call, &slot);
    if (e) {
      e->route = route;
      e->asked_ns = fresh->asked_ns;
      free(fresh);
      return;
    }
    if (atomic_compare_exchange_strong(&slots[slot], &e, fresh)) {
      entry_count++;
      return;
    }
  }
}
