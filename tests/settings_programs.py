"""Programs that differ in where a setting lives, how it is read, and how it changes. Each is run compiled and plain.

A program defines `read()`, an expression for the setting, and `change(v)`. `C` is a holder's expression.
"""

import itertools

PRELUDE = """
import argparse, builtins, collections, configparser, contextlib, contextvars, copy, dataclasses, enum, functools
import importlib, inspect, io, json, logging, operator, os, pathlib, pickle, sys, threading, types, typing, weakref
import numpy as np, autograd_lite as ag, nn
"""

# Objects with an attribute `k` of 2.0. Each names the kinds of change that it allows, beyond assignment.
OBJECTS = {
    "instance": "class H:\n def __init__(s): s.k = 2.0\nh = H()",
    "class attribute": "class H: k = 2.0\nh = H()",
    "inherited": "class B: k = 2.0\nclass M(B): pass\nclass H(M): pass\nh = H()",
    "class": "class B: k = 2.0\nclass h(B): pass",
    "slots": "class H: __slots__ = ['k']\nh = H(); h.k = 2.0",
    "dataclass": "@dataclasses.dataclass\nclass H: k: float = 2.0\nh = H()",
    "dataclass with slots": "@dataclasses.dataclass(slots=True)\nclass H: k: float = 2.0\nh = H()",
    "namespace": "h = types.SimpleNamespace(k=2.0)",
    "argparse": "h = argparse.Namespace(k=2.0, out=pathlib.Path('a'))",
    "module": "h = types.ModuleType('settings'); h.k = 2.0",
    "function": "def h(): pass\nh.k = 2.0",
    "property": "class H:\n _v = 2.0\n k = property(lambda s: s._v, lambda s, v: setattr(s, '_v', v))\nh = H()",
    "descriptor": "class D:\n v = 2.0\n def __get__(s, *_): return s.v\n def __set__(s, _, v): s.v = v\nclass H: k = D()\nh = H()",
    "__getattr__": "class H:\n def __getattr__(s, n):\n  if n == 'k': return 2.0\n  raise AttributeError(n)\nh = H()",
    "attribute dict": "class H(dict):\n __setattr__ = dict.__setitem__\n def __getattr__(s, n):\n  if n in s: return s[n]\n  raise AttributeError(n)\nh = H(k=2.0)",
    "own dict": "class H(dict):\n def __init__(s): s.__dict__ = s\nh = H(); h.k = 2.0",
    "metaclass": "class M(type): k = 2.0\nclass h(metaclass=M): pass",
    "layer": "h = nn.Linear(1, 1); h.k = 2.0",
    "parameter": "class H(nn.Parameter): pass\nh = H(1.0); h.k = 2.0",
    "enum member": "class H(enum.Enum): A = 1\nh = H.A; h.k = 2.0",
    "float subclass": "class H(float): pass\nh = H(1); h.k = 2.0",
    "list subclass": "class H(list): pass\nh = H(); h.k = 2.0",
    "array subclass": "class H(np.ndarray): pass\nh = np.ones(1).view(H); h.k = 2.0",
    "thread local": "h = threading.local(); h.k = 2.0",
    "exception": "h = ValueError(); h.k = 2.0",
}  # fmt: skip

# The way from the function to the object.
ROUTES = {
    "global": ("", "h"),
    "attribute": ("o = types.SimpleNamespace(cfg=h)", "o.cfg"),
    "entry": ("o = {'a': [h]}", "o['a'][0]"),
    "closure": ("o = (lambda c: lambda: c)(h)", "o()"),
    "default": ("def o(c=h): return c", "o()"),
    "partial": ("o = functools.partial(lambda c: c, c=h)", "o()"),
    "cache": ("o = functools.cache(lambda a=[h]: a.pop()); o()", "o()"),
    "bounded cache": ("o = functools.lru_cache(lambda a=[h]: a.pop())", "o()"),
    "bound method": ("o = {0: h}.get", "o(0)"),
    "named tuple": ("o = collections.namedtuple('T', 'c')(h)", "o.c"),
    "chain map": ("o = collections.ChainMap({}, {'c': h})", "o['c']"),
    "proxy": ("o = types.MappingProxyType({'c': h})", "o['c']"),
    "object array": ("o = np.empty(1, object); o[0] = [h]", "o[0][0]"),
    "globals()": ("", "globals()['h']"),
    "eval": ("", "eval('h')"),
    "context variable": ("o = contextvars.ContextVar('o', default=h)", "o.get()"),
    "import": ("sys.modules['held'] = o = types.ModuleType('held'); o.c = h\ndef o():\n from held import c\n return c", "o()"),
    "import_module": ("sys.modules['held'] = o = types.ModuleType('held'); o.c = h", "importlib.import_module('held').c"),
}  # fmt: skip

READS = {
    "dot": "C.k",
    "getattr": "getattr(C, 'k')",
    "getattr with a default": "getattr(C, 'k', 1.0)",
    "computed name": "getattr(C, 'K'.lower())",
    "hasattr": "(C.k if hasattr(C, 'k') else 1.0)",
    "try": "tried(C)",
    "vars": "(vars(C).get('K'.lower(), 1.0) if hasattr(C, '__dict__') else 1.0)",
    "__dict__": "getattr(C, '__dict__', {}).get('K'.lower(), 1.0)",
    "attrgetter": "operator.attrgetter('K'.lower())(C)",
    "another name for getattr": "functools.reduce(fetch[0], ['K'.lower()], C)",
    "format": "float('{0.k}'.format(C))",
    "match": "matched(C)",
    "getattr_static": "(inspect.getattr_static(C, 'z', 0) + C.k)",
}
HELPERS = """
fetch = [getattr]
def tried(c):
 try: return c.k
 except AttributeError: return 1.0
def matched(c):
 match c:
  case object(k=found): return found
 return 1.0
"""

CHANGES = {
    "assign": "h.k = v",
    "in the class": "type(h).k = v",
    "in a base": "(h if isinstance(h, type) else type(h)).__mro__[1].k = v",
    "delete": "del h.k",
    "delete, then add": "(delattr(h, 'k'), setattr(h, 'other', 0)) if 'k' in vars(h) else (delattr(h, 'other'), setattr(h, 'k', v))",
    "new dict": "h.__dict__ = {**vars(h), 'k': v}",
    "new class": "h.__class__ = type('N', (type(h),), {'k': property(lambda _: v), '__slots__': ()})",
    "hidden by a property": "type(h).k = property(lambda _: v)",
}

# These must compile, whatever the route among the usual ones.
USUAL_OBJECTS = ["instance", "class attribute", "inherited", "class", "slots", "dataclass", "dataclass with slots", "namespace", "argparse", "module", "property", "attribute dict", "layer"]  # fmt: skip
USUAL_ROUTES = ["global", "attribute", "entry", "closure", "default", "partial", "named tuple", "import"]
USUAL_READS = ["dot", "getattr", "getattr with a default", "computed name", "hasattr"]

COMBINATIONS = list(itertools.product(OBJECTS, ROUTES, READS, CHANGES))


def combined(holder, route, read, change):
    """The set-up, the expression and the change; and whether it is an idiom that must compile."""
    setup, expression = ROUTES[route]
    is_usual = holder in USUAL_OBJECTS and route in USUAL_ROUTES and read in USUAL_READS
    return f"{OBJECTS[holder]}\n{setup}\n{HELPERS}", READS[read].replace("C", expression), CHANGES[change], is_usual


# Settings that are no object's attribute `k`.
OTHERS = {
    "global": ("k = 2.0", "k", "globals()['k'] = v", True),
    "a global that hides a built-in": ("", "abs(-2.0)", "globals()['abs'] = lambda _: v", True),
    "built-in": ("builtins.a_setting = 2.0", "a_setting", "builtins.a_setting = v", True),
    "module rebound": ("import math as m", "m.e", "globals()['m'] = types.SimpleNamespace(e=v)", True),
    "module swapped": ("m = np", "m.sign(0.0) + m.pi", "globals()['m'] = types.ModuleType('m'); m.sign = abs; m.pi = v", True),
    "library patched": ("import string; string.a_setting = 'aa'", "len(string.a_setting)", "string.a_setting = 'a' * int(v)", False),
    "defaults": ("def g(k=2.0): return k", "g()", "g.__defaults__ = (v,)", True),
    "keyword defaults": ("def g(*, k=2.0): return k", "g()", "g.__kwdefaults__ = {'k': v}", True),
    "keyword default changed": ("def g(*, k=2.0): return k", "g()", "g.__kwdefaults__['k'] = v", True),
    "defaults read": ("def g(k=2.0): pass", "g.__defaults__[0]", "g.__defaults__ = (v,)", True),
    "a function's globals": ("k = 2.0\ndef g(): pass", "g.__globals__['k']", "globals()['k'] = v", False),
    "a function's name": ("def g(): pass", "len(g.__name__)", "g.__name__ = 'a' * int(v)", True),
    "cell": ("def make(k):\n return lambda: k\ng = make(2.0)", "g()", "g.__closure__[0].cell_contents = v", True),
    "method hidden by a subclass": ("class B:\n def k(s): return 2.0\nclass H(B): pass\nh = H()", "h.k()", "H.k = lambda s: v", True),
    "method hidden in between": ("class B:\n def k(s): return 2.0\nclass M(B): pass\nclass H(M):\n def k(s): return super().k()\nh = H()", "h.k()", "M.k = lambda s: v", True),
    "method hidden by the instance": ("class H:\n def k(s): return 2.0\nh = H()", "h.k()", "h.k = lambda: v", True),
    "operator hidden": ("class B:\n def __len__(s): return 2\nclass H(B): pass\nh = H()", "len(h)", "H.__len__ = lambda s: int(v)", True),
    "operator added": ("class H: pass\nh = H()", "(2.0 if h else 3.0)", "H.__bool__ = lambda s: v > 4", True),
    "new bases": ("class A: k = 2.0\nclass H(A): pass\nh = H()", "h.k", "H.__bases__ = (type('B', (), {'k': v}),)", True),
    "class method": ("class H:\n k = 2.0\n @classmethod\n def g(c): return c.k", "H.g()", "H.k = v", True),
    "made inside": ("class H:\n k = 2.0\n def __init__(s): s.j = s.k", "H().j", "H.k = v", True),
    "cached property": ("class H:\n k = functools.cached_property(lambda s: 2.0)\nh = H(); h.k", "h.k", "h.k = v", True),
    "context manager": ("k = 2.0\n@contextlib.contextmanager\ndef c(): yield k\ndef g():\n with c() as j: return j", "g()", "globals()['k'] = v", True),
    "dict": ("h = {'k': 2.0}", "h['k']", "h['k'] = v", True),
    "dict.get": ("h = {}", "h.get('k', 2.0)", "h['k'] = v", True),
    "keywords": ("h = {'k': 2.0}\ndef g(k): return k", "g(**h)", "h['k'] = v", True),
    "defaultdict": ("h = collections.defaultdict(float, k=2.0)", "h['k']", "h['k'] = v", True),
    "UserDict": ("h = collections.UserDict(k=2.0)", "h['k']", "h['k'] = v", True),
    "deque": ("h = collections.deque([2.0], 1)", "h[0]", "h.append(v)", True),
    "bytearray": ("h = bytearray(1)", "h[0]", "h[0] = int(v)", True),
    "set": ("h = {2.0}", "max(h)", "h.add(v)", True),
    "object in a set": ("class H: k = 2.0\nh = H(); s = {h}", "next(iter(s)).k", "h.k = v", True),
    "object in a frozenset": ("class H: k = 2.0\nh = H(); s = frozenset([h])", "next(iter(s)).k", "h.k = v", True),
    "object as a key": ("class H: k = 2.0\nh = H(); s = {h: 1}", "next(iter(s)).k", "h.k = v", True),
    "sign of a zero": ("h = [0.0] * 20", "np.copysign(1, h[3])", "h[3] = -h[3]", True),
    "type in a long list": ("h = [1] * 20", "len(str(h[3]))", "h[3] = [1.0, True][v > 4]", True),
    "asdict": ("@dataclasses.dataclass\nclass H: k: float = 2.0\nh = H()", "dataclasses.asdict(h)['K'.lower()]", "h.k = v", True),
    "astuple": ("@dataclasses.dataclass\nclass H: k: float = 2.0\nh = H()", "dataclasses.astuple(h)[0]", "h.k = v", True),
    "fields": ("@dataclasses.dataclass\nclass H: k: float = 2.0\nh = H()", "sum(getattr(h, f.name) for f in dataclasses.fields(h))", "h.k = v", True),
    "replace": ("@dataclasses.dataclass(frozen=True)\nclass H: k: float = 2.0\nh = H()", "dataclasses.replace(h).k", "object.__setattr__(h, 'k', v)", True),
    "equal dataclasses": ("@dataclasses.dataclass\nclass H: k: float = 2.0\nh, g = H(), H()", "(h == g)", "h.k = v", True),
    "equal namespaces": ("h, g = types.SimpleNamespace(k=2.0), types.SimpleNamespace(k=2.0)", "(h == g)", "h.k = v", True),
    "a namespace as text": ("h = types.SimpleNamespace(k=2.0)", "('2' in f'{h}')", "h.k = v", True),
    "enum": ("E = enum.Enum('E', 'A B'); h = E.A", "(2.0 if h is E.A else 3.0)", "globals()['h'] = E(1 + (v < 4))", True),
    "array": ("h = np.array([2.0])", "h[0]", "h[0] = v", True),
    "array that was read-only": ("h = np.array([2.0]); h.flags.writeable = False", "h[0]", "h.setflags(True); h[0] = v; h.setflags(False)", True),
    "record": ("a = np.ones(1, [('k', float)]); h = a[0]", "h['k']", "a['k'] = v", False),
    "mask": ("h = np.ma.array([1.0, 2.0], mask=[0, 0], fill_value=2.0)", "h.count()", "h.mask = [v < 4, 0]", False),
    "label": ("h = ag.Value(1.0, 'a')", "len(h.label)", "h.label = 'a' * int(v)", True),
    "frozen": ("h = ag.Value(1.0)", "h.requires_grad", "h.requires_grad = v > 4", True),
    "has a gradient": ("h = ag.Value(1.0)", "h.has_grad", "h.grad = v if v < 4 else None", True),
    "environment": ("os.environ['A_SETTING'] = '2'", "float(os.environ['A_SETTING'])", "os.environ['A_SETTING'] = str(v)", False),
    "getenv": ("", "float(os.getenv('A_SETTING', 2))", "os.environ['A_SETTING'] = str(v)", False),
    "file": ("h = pathlib.Path('k'); h.write_text('2')", "float(h.read_text())", "h.write_text(str(v))", False),
    "file opened": ("h = pathlib.Path('k'); h.write_text('2')\ndef g():\n with open('k') as o: return json.load(o)", "g()", "h.write_text(str(v))", False),
    "file exists": ("", "os.path.exists('k')", "pathlib.Path('k').touch()", False),
    "np.load": ("np.save('k.npy', 2.0)", "np.load('k.npy')", "np.save('k.npy', v)", False),
    "memory map": ("w = np.memmap('k', float, 'w+', shape=1); h = np.memmap('k', float, 'r')", "float(h[0])", "w[0] = v", True),
    "text in memory": ("h = io.StringIO('2')", "len(h.getvalue())", "h.write('222')", False),
    "a logger's level": ("h = logging.Logger('a', 2)", "h.level", "h.setLevel(int(v))", True),
    "a logger's method": ("h = logging.Logger('a', 2)", "h.getEffectiveLevel()", "h.setLevel(int(v))", False),
    "configparser": ("h = configparser.ConfigParser(); h['a'] = {'k': '2'}", "h.getfloat('a', 'k')", "h['a']['k'] = str(v)", False),
    "weak reference": ("class H: k = 2.0\nh = H(); w = weakref.ref(h)", "w().k", "h.k = v", False),
    "pickle": ("h = types.SimpleNamespace(k=2.0)", "sum(pickle.dumps(h))", "h.k = v", False),
    "singledispatch": ("g = functools.singledispatch(lambda _: 2.0)", "g(1)", "g.register(int, lambda _: v)", False),
    "subclasses": ("class H: pass\nkept = []", "len(H.__subclasses__())", "kept.append(type('S', (H,), {}))", False),
    "frompyfunc": ("k = [2.0]; g = np.frompyfunc((lambda k: lambda _: k[0])(k), 1, 1)", "g(1)", "k[0] = v", False),
    "vectorize": ("k = 2.0; g = np.vectorize(lambda _: k)", "g(1)", "globals()['k'] = v", False),
    "print options": ("", "np.get_printoptions()['edgeitems']", "np.set_printoptions(edgeitems=int(v))", False),
    "frame": ("k = 2.0", "sys._getframe().f_globals['k']", "globals()['k'] = v", False),
    "main": ("sys.modules['held'] = h = types.ModuleType('held'); h.k = 2.0", "sys.modules['held'].k", "h.k = v", False),
    "argv": ("sys.argv = ['2']", "float(sys.argv[0])", "sys.argv[0] = str(v)", True),
    "pandas": ("import pandas; h = pandas.Series({'k': 2.0})", "h['k']", "h['k'] = v", False),
}  # fmt: skip
