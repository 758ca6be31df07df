# Acceptance of a new block. Set the zone, the reservation and its size.
config:
  gcp:zone: us-central1-a
  fabricbench:ttl: 6h
  fabricbench:pools:
    mega:
      machineType: a3-megagpu-8g
      nodes: 64
      minNodes: 56
      capacity: reservation
      reservation: my-block
  fabricbench:runs:
    - name: gpus
      kind: gpu
      pool: mega
      validityHours: 0
    - name: health
      kind: health
      pool: mega
      onlyHealthyNodes: true
      validityHours: 0
    - name: scaling
      kind: nccl
      pool: mega
      onlyHealthyNodes: true
      scaling: true
      collectives: [all_gather, all_reduce]
    - name: soak
      kind: nccl
      pool: mega
      onlyHealthyNodes: true
      soak: 30m
      collectives: [all_reduce]
      minBytes: 8G
      iters: 500
