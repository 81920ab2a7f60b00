#!/bin/bash
cd /app || exit
find site/pages -xtype l -print0 | while IFS= read -r -d '' link; do
    old=$(find "$link" -printf %l)
    new=site/static/${old#*assets/}
    rm "$link"
    if [ -e "$new" ]; then ln -sr "$new" "$link"; fi
done
