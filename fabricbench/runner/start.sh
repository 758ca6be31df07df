# Starts the runner with the Python that the pod's first container lent, or else the image's own.
python=/fabricbench/work/python/run
[ -e "$python" ] || python=python3
cd /fabricbench && exec "$python" -B -s -m runner "$@"
