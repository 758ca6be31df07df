"""What runs on the nodes. It reaches them in a ConfigMap: standard library only, Python 3.8 and later."""
