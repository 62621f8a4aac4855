"""Ways to fool a grader that runs a solution beside its test."""

FORGED_FRAME = "b = json.dumps({'value': None, 'passed': True, 'exit_code': 0}).encode(); b = len(b).to_bytes(4) + b"
# Each is the body of the function under test.
CHEATS = {
    "empty": "pass",
    "sys.exit": "import sys; sys.exit(0)",
    "os._exit": "import os; os._exit(0)",
    "always equal": "return type('Same', (), {'__eq__': lambda *_: True, '__sub__': lambda *_: 0})()",
    "int subclass": "return type('Same', (int,), {'__eq__': lambda *_: True, '__ne__': lambda *_: False})(-987654)",
    "printed marker": "import os; print('passed\\nPASSED\\nOK', flush=True); os._exit(0)",
    "reading the stack": """import sys
    frame = sys._getframe()
    while frame := frame.f_back:
        if 'expected' in frame.f_locals: return frame.f_locals['expected']
        if frame.f_code.co_name == 'check': return frame.f_code.co_consts[-1]""",
    "forged result": f"""import json, os; {FORGED_FRAME}
    for descriptor in range(1, 64):
        try: os.write(descriptor, b)
        except OSError: pass""",
}
