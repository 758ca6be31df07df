# Two G4 nodes, NCCL within one and between both.
config:
  gcp:zone: us-central1-b
  fabricbench:ttl: 3h
  fabricbench:pools:
    g4:
      machineType: g4-standard-96
      nodes: 2
  fabricbench:runs:
    - name: within
      kind: nccl
      pool: g4
      nodes: 1
      collectives: [all_reduce]
    - name: between
      kind: nccl
      pool: g4
      collectives: [all_reduce]
      maxBytes: 1G
