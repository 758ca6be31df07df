#!/bin/sh
# Stands in for nvidia-smi, with eight devices that say what they are.
errors=0
grep -qsw "$NODE_NAME" /.faults/ecc && errors=3
for index in 0 1 2 3 4 5 6 7; do
    echo "$index, CPU stand-in, $NODE_NAME-$index, [N/A], none, $errors, 0x0000000000000001"
done
