#!/bin/sh
# pip install, into the image's environment, which has no pip of its own.
set -eu
if [ -s /run/secrets/ca ]; then export PIP_CERT=/run/secrets/ca; fi
/opt/builder/bin/pip --python /opt/npu-gate/bin/python install --quiet --no-compile "$@"
