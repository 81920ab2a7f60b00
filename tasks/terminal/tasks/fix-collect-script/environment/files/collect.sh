#!/bin/bash
count=0
mkdir -p $2
find $1 -name *.log | while read file; do
    cp $file $2
    count=$((count + 1))
done
echo "copied $count"
