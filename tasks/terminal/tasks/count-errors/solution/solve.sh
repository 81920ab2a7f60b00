#!/bin/bash
cd /app || exit
cut -d' ' -f3 service.log | grep -cx ERROR > count.txt
