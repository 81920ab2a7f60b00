#!/bin/bash
cd /app || exit
find etc -name '*.conf' -exec sed -i 's/\b10\.0\.1\.5\b/10.0.2.8/g' {} +
