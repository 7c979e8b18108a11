// Loads builds of scenarios.c as Python loads its extensions, and makes two calls in each.
// The program itself is not linked with cuBLAS.
#include <dlfcn.h>
#include <stdio.h>

int main(int argc, char** argv) {
  for (int i = 1; i < argc; i++) {
    void* plugin = dlopen(argv[i], RTLD_NOW | RTLD_LOCAL);
    if (!plugin) {
      fprintf(stderr, "%s\n", dlerror());
      return 1;
    }
    void (*run_scenario)(const char*) = dlsym(plugin, "run_scenario");
    run_scenario("ones");
    run_scenario("misaligned_bias");
  }
}
