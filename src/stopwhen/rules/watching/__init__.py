"""Applying a rule to a stream.

A rule is compiled into a tree of trackers, which read from a buffer at their own pace. The `Reader`
drives that tree, with no I/O, and decides what is safe to send. `Watcher` and `watch` wrap it.
"""
