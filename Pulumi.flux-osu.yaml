# OSU latency in a Flux MiniCluster, HPC-X beside Open MPI, over TCP.
config:
  gcp:zone: us-central1-b
  fabricbench:ttl: 2h
  fabricbench:pools:
    g4:
      machineType: g4-standard-48
      nodes: 2
      capacity: spot
  fabricbench:runs:
    - name: latency
      kind: osu
      pool: g4
      launcher: flux
      benchmark: osu_latency
      env:
        UCX_TLS: tcp,sm,self
        UCX_NET_DEVICES: eth0
      variants:
        - name: hpcx
          path: [/opt/hpcx-v2.19-gcc-mlnx_ofed-ubuntu22.04-cuda12-x86_64/hpcx-rebuild/bin]
          libraryPath:
            - /opt/hpcx-v2.19-gcc-mlnx_ofed-ubuntu22.04-cuda12-x86_64/hpcx-rebuild/lib
            - /opt/hpcx-v2.19-gcc-mlnx_ofed-ubuntu22.04-cuda12-x86_64/hcoll/lib
        - name: openmpi
          path: [/opt/openmpi-5.0.5/bin]
          libraryPath:
            - /opt/openmpi-5.0.5/lib
            - /opt/hpcx-v2.19-gcc-mlnx_ofed-ubuntu22.04-cuda12-x86_64/hcoll/lib
          pmi: pmix
