// Linux's kfd_ioctl.h includes a header of this name, which Debian installs elsewhere or not at
// all. It needs only Linux's integer types from it.
#pragma once
#include <linux/types.h>
