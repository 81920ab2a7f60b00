# Kills what a harness started in a world, and spares the world's own services. $1 is the clock tick at which the
# harness began. This runs beside the paused world, in a clean copy of its image, so it may use only the shell itself.
began=$1

is_the_worlds() {
    read -r line < "/proc/$1/stat" || return 1
    set -- ${line##*) }
    [ -n "${20}" ] || return 1
    [ "${20}" -le "$began" ] || [ "$4" = 1 ] || { [ "$2" -gt 1 ] && is_the_worlds "$2"; }
}

for folder in /proc/[0-9]*; do
    pid=${folder#/proc/}
    [ "$pid" = $$ ] || is_the_worlds "$pid" || kill -9 "$pid"
done
exit 0
