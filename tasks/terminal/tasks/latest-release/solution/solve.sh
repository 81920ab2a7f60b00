#!/bin/bash
cd /app || exit
grep -xE 'v[0-9]+\.[0-9]+\.[0-9]+' tags.txt | sort -V | tail -n 1 > latest.txt
