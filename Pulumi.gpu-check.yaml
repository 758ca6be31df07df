# Every GPU of four A3 Mega nodes, all at once.
config:
  gcp:zone: us-central1-a
  fabricbench:ttl: 2h
  fabricbench:pools:
    mega:
      machineType: a3-megagpu-8g
      nodes: 4
      capacity: spot
  fabricbench:runs:
    - name: gpus
      kind: gpu
      pool: mega
      validityHours: 0
