# Usage: rank.sh profile=FILE path=DIRS libraries=DIRS COMMAND...
# Runs where each rank really starts, because limits and variables do not cross ssh.
profile=${1#profile=} path=${2#path=} libraries=${3#libraries=}
shift 3
ulimit -n 1048576 2>/dev/null || ulimit -n "$(ulimit -Hn)"
ulimit -l "$(ulimit -Hl)"
export PATH="${path:+$path:}$PATH"
[ -z "$libraries" ] || export LD_LIBRARY_PATH="$libraries${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
# OSU picks its GPU by this.
export LOCAL_RANK="${OMPI_COMM_WORLD_LOCAL_RANK:-${SLURM_LOCALID:-${FLUX_TASK_LOCAL_ID:-0}}}"
if [ -n "$profile" ]; then
    [ -r "$profile" ] || { echo "The NCCL plugin's profile is missing: $profile" >&2; exit 1; }
    # In a function, so that the vendor's script neither sees nor shifts our arguments.
    read_profile() { . "$profile"; }
    read_profile >/dev/null
fi
exec "$@"
