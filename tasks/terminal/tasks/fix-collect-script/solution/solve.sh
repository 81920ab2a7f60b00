#!/bin/bash
cd /app || exit
cat > collect.sh <<'EOF'
#!/bin/bash
count=0
while IFS= read -r -d '' file; do
    mkdir -p "$2/${file%/*}" && cp "$1/$file" "$2/$file" && count=$((count + 1))
done < <(cd "$1" && find . -type f -name '*.log' -print0)
echo "copied $count"
EOF
