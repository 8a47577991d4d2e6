#!/bin/sh
# The cross compiler, the build tools and the emulator that `npu-gate boot` runs.
set -eu
apt-get update -qq
DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
    gcc-arm-none-eabi libnewlib-arm-none-eabi libstdc++-arm-none-eabi-newlib cmake make qemu-system-arm >/dev/null

# The compiler comes with libraries for some forty cores, which take gigabytes. The Cortex-M55's stay.
kept=$(arm-none-eabi-gcc -mcpu=cortex-m55 -mthumb -mfloat-abi=hard -print-multi-directory)
for libraries in /usr/lib/arm-none-eabi/newlib /usr/lib/gcc/arm-none-eabi; do
    find "$libraries" -name '*.a' ! -path "*/$kept/*" -delete
done
rm -rf /var/lib/apt/lists/* /var/cache/apt/* /usr/share/doc/* /usr/bin/qemu-system-aarch64
