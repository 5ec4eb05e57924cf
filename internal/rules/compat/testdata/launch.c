// This program launches one kernel on the ROCm stand-in.
#include "hip_standin.h"

#include <stddef.h>

int main(void) {
  hipModule_t module;
  hipFunction_t kernel;
  return hipModuleLoadData(&module, "spin") || hipModuleGetFunction(&kernel, module, "spin") ||
         hipModuleLaunchKernel(kernel, 1, 1, 1, 256, 1, 1, 0, NULL, NULL, NULL) || hipDeviceSynchronize();
}
