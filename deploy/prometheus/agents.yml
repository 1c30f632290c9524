# One target a node, such as "gpu01:9821". Prometheus notices changes to this file without a reload.
- targets: []
