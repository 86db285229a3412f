// AMD's GPUs, as the kernel's KFD driver lists them in sysfs.
#pragma once

namespace rankwatch {

// Those that this process may use. A control group hides the properties of the others.
int count_amd_gpus();

}  // namespace rankwatch
