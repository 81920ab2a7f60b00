# Kills the processes that a harness started in a world, and spares the world's own services.
#
# This runs in a clean copy of the world's image, which shares the process table of the paused world. The image may
# have no tools, so only the shell's built-in commands are used.

# The time at which the harness began, in clock ticks since the machine started.
harness_start=$1

# Succeeds if the process with the id $1 belongs to the world and not to the harness.
belongs_to_world() {
    read -r line < "/proc/$1/stat" || return 1
    # Split the fields that follow the name of the process.
    set -- ${line##*) }
    parent=$2
    session=$4
    started=${20}
    [ -n "$started" ] || return 1
    [ "$started" -le "$harness_start" ] && return 0
    [ "$session" = 1 ] && return 0
    # Process 1 also adopts the harness's orphans, so being its child proves nothing.
    [ "$parent" -gt 1 ] && belongs_to_world "$parent"
}

for folder in /proc/[0-9]*; do
    pid=${folder#/proc/}
    [ "$pid" = $$ ] || belongs_to_world "$pid" || kill -9 "$pid"
done
exit 0
