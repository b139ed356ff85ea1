"""The measurements behind ``scripts/sweep.py``.

``plan`` gives each tuning constant its ``workloads``, which are made of ``inputs`` and ``jobs``.
``trials`` runs them, and ``weights`` has the constants that are measured directly.
"""
