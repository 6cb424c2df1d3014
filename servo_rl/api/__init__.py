"""The Python API: one function for each command. Its keywords are the command's flags, which `cli` reads from here.

Each function imports what it needs only when it runs, so `import servo_rl` and `servo-rl --help` are quick.
"""
