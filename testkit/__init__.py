"""What the tests and the scripts share: test signals, measurements of rendered audio, and the running of peer tools.

Every figure starts from a recipe, and is read off the waveform with NumPy, SciPy and pyloudnorm alone. The files named
`*_peer.py` and `metric_peers.py` run in the peers' own environment.
"""
