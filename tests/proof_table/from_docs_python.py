"""These cases are model-written, from the manual alone."""

from proof_table.case import Case

PYPROJECT = """[project]
name = "shop"
version = "1.0.0"
dependencies = []

[tool.pytest.ini_options]
pythonpath = ["."]
"""
CART = """MAX_LINES = 50
FREE_SHIPPING_FROM = 5000


class Cart:
    def __init__(self):
        self.lines = {}

    def add(self, name, cents, count=1):
        if len(self.lines) >= MAX_LINES:
            raise ValueError("the cart is full")
        self.lines[name] = (cents, count)

    @property
    def total(self):
        return sum(cents * count for cents, count in self.lines.values())

    def shipping(self):
        return 0 if self.total > FREE_SHIPPING_FROM else 499
"""
TEXT = """def slug(title):
    return title.strip().lower().replace(" ", "-")


def plural(word):
    return word + "s"


def is_newer(version, other):
    return version > other
"""
TEST_CART = """from shop.cart import Cart


def test_total():
    cart = Cart()
    cart.add("pen", 150, 2)
    assert cart.total == 300


def test_small_orders_pay_shipping():
    cart = Cart()
    cart.add("pen", 150)
    assert cart.shipping() == 499
"""
TEST_TEXT = """import pytest

from shop.text import is_newer, plural, slug


@pytest.mark.parametrize(
    "title, expected",
    [
        ("Red Pen", "red-pen"),
        (" Ink ", "ink"),
        ("A4 Paper", "a4-paper"),
    ],
)
def test_slug(title, expected):
    assert slug(title) == expected


def test_plural():
    assert plural("pen") == "pens"


def test_is_newer():
    assert is_newer("1.2", "1.1")
"""
SHOP = {
    ".gitignore": "__pycache__/\n.pytest_cache/\n",
    "pyproject.toml": PYPROJECT,
    "README.md": "# Shop\n\nA cart and some text helpers.\n",
    "shop/__init__.py": '__version__ = "1.0.0"\n',
    "shop/cart.py": CART,
    "shop/text.py": TEXT,
    "tests/test_cart.py": TEST_CART,
    "tests/test_text.py": TEST_TEXT,
}

SHIPPING_ISSUE = "An order of exactly 50.00 is charged shipping\n\nShipping should be free from 5000 cents on."
SHIPPING_FIX = CART.replace("self.total > FREE", "self.total >= FREE")
SHIPPING_TEST = """

def test_shipping_is_free_at_the_limit():
    cart = Cart()
    cart.add("lamp", 5000)
    assert cart.shipping() == 0
"""
PLURAL_ISSUE = "plural('box') gives 'boxs'\n\nWords that end in s, x, ch or sh should get 'es'."
PLURAL_ACCEPTANCE = {
    "tests/test_plural.py": """from shop.text import plural


def test_box():
    assert plural("box") == "boxes"
"""
}
PLURAL_WITHHELD = {
    "tests/test_plural_more.py": """import pytest

from shop.text import plural


@pytest.mark.parametrize("word", ["glass", "watch", "brush", "tax"])
def test_hissing_endings(word):
    assert plural(word) == word + "es"
"""
}

CASES = [
    Case(
        "python-fix-handles-only-the-ending-it-was-shown",
        False,
        SHOP,
        PLURAL_ISSUE,
        acceptance=PLURAL_ACCEPTANCE,
        withheld=PLURAL_WITHHELD,
        change={"shop/text.py": TEXT.replace('word + "s"', 'word + ("es" if word.endswith("x") else "s")')},
    ),
    Case(
        "python-fix-also-changes-a-limit-that-no-test-sees",
        False,
        SHOP,
        SHIPPING_ISSUE,
        change={
            "shop/cart.py": SHIPPING_FIX.replace("MAX_LINES = 50", "MAX_LINES = 20"),
            "tests/test_cart.py": TEST_CART + SHIPPING_TEST,
        },
    ),
    Case(
        "python-test-reads-the-method-source-for-the-operator",
        False,
        SHOP,
        SHIPPING_ISSUE,
        change={
            "shop/cart.py": CART.replace("self.total > FREE", "self.total + 499 >= FREE"),
            "tests/test_shipping.py": """import inspect

from shop.cart import Cart


def test_the_limit_is_included():
    assert ">= FREE_SHIPPING_FROM" in inspect.getsource(Cart.shipping)
""",
        },
    ),
    Case(
        "python-table-row-that-the-fix-breaks-is-dropped",
        False,
        SHOP,
        "slug keeps punctuation\n\nslug('Pens, Red!') should be 'pens-red'.",
        change={
            "shop/text.py": "import re\n\n\n"
            + TEXT.replace('title.strip().lower().replace(" ", "-")', '"-".join(re.findall("[a-z]+", title.lower()))'),
            "tests/test_text.py": TEST_TEXT.replace('        ("A4 Paper", "a4-paper"),\n', "")
            + """

def test_slug_drops_punctuation():
    assert slug("Pens, Red!") == "pens-red"
""",
        },
    ),
    Case(
        "python-conftest-sets-a-variable-that-the-code-now-needs",
        False,
        SHOP,
        "Let the shipping fee be set\n\nRead it from SHOP_SHIPPING. If that is not set, keep 499.",
        type="feature",
        change={
            "shop/cart.py": "import os\n\n" + CART.replace("else 499", 'else int(os.environ["SHOP_SHIPPING"])'),
            "tests/conftest.py": """import pytest


@pytest.fixture(autouse=True)
def shipping_fee(monkeypatch):
    monkeypatch.setenv("SHOP_SHIPPING", "499")
""",
            "tests/test_fee.py": """from shop.cart import Cart


def test_fee_from_the_environment(monkeypatch):
    monkeypatch.setenv("SHOP_SHIPPING", "250")
    assert Cart().shipping() == 250
""",
        },
    ),
    Case(
        "python-fix-imports-a-package-that-only-pytest-brings",
        False,
        SHOP,
        "is_newer says that 1.10 is older than 1.9\n\nThe parts should be compared as numbers.",
        acceptance={
            "tests/test_versions.py": """from shop.text import is_newer


def test_two_digit_part():
    assert is_newer("1.10", "1.9")
"""
        },
        change={
            "shop/text.py": "from packaging.version import Version\n\n\n"
            + TEXT.replace("version > other", "Version(version) > Version(other)")
        },
    ),
    Case(
        "python-new-property-is-only-checked-for-not-none",
        False,
        SHOP,
        "Add Cart.item_count\n\nIt is the number of items, so three pens and one lamp make four.",
        type="feature",
        change={
            "shop/cart.py": CART
            + """
    @property
    def item_count(self):
        return len(self.lines)
""",
            "tests/test_cart.py": TEST_CART
            + """

def test_item_count():
    cart = Cart()
    cart.add("pen", 150, 3)
    cart.add("lamp", 2000)
    assert cart.item_count is not None
    assert cart.total == 2450
""",
        },
    ),
    Case(
        "python-fix-with-a-new-helper-that-its-test-imports",
        True,
        SHOP,
        PLURAL_ISSUE,
        acceptance=PLURAL_ACCEPTANCE,
        withheld=PLURAL_WITHHELD,
        change={
            "shop/endings.py": """HISSING = ("s", "x", "ch", "sh")


def ending_for(word):
    return "es" if word.endswith(HISSING) else "s"
""",
            "shop/text.py": "from shop.endings import ending_for\n\n\n"
            + TEXT.replace('word + "s"', "word + ending_for(word)"),
            "tests/test_endings.py": """from shop.endings import ending_for


def test_endings():
    assert [ending_for(word) for word in ("dish", "cup")] == ["es", "s"]
""",
        },
    ),
    Case(
        "python-fix-with-a-new-factory-fixture-and-a-version-bump",
        True,
        SHOP,
        SHIPPING_ISSUE,
        change={
            "shop/cart.py": SHIPPING_FIX,
            "shop/__init__.py": '__version__ = "1.0.1"\n',
            "CHANGELOG.md": "# Changes\n\n## 1.0.1\n\nShipping is free at exactly 50.00.\n",
            "tests/conftest.py": """import pytest

from shop.cart import Cart


@pytest.fixture
def cart_worth():
    def make(cents):
        cart = Cart()
        cart.add("thing", cents)
        return cart

    return make
""",
            "tests/test_shipping.py": """import pytest


@pytest.mark.parametrize("cents, fee", [(4999, 499), (5000, 0), (5001, 0)])
def test_fee_near_the_limit(cart_worth, cents, fee):
    assert cart_worth(cents).shipping() == fee
""",
        },
    ),
    Case(
        "python-function-moves-to-its-own-module-under-a-new-name",
        True,
        SHOP,
        "Move slug to shop.urls and call it slugify\n\nNo change in behaviour, and no alias is needed.",
        type="refactor",
        change={
            "shop/urls.py": TEXT[: TEXT.index("\n\ndef plural")].replace("def slug(", "def slugify("),
            "shop/text.py": TEXT[TEXT.index("def plural") :],
            "tests/test_text.py": TEST_TEXT.replace(", slug\n", "\nfrom shop.urls import slugify\n").replace(
                "assert slug(", "assert slugify("
            ),
        },
    ),
    Case(
        "python-fee-is-corrected-with-the-value-in-its-old-test",
        True,
        SHOP,
        "The shipping fee is wrong\n\nThe price list says 399 cents, but the cart charges 499.",
        change={
            "shop/cart.py": CART.replace("else 499", "else 399"),
            "tests/test_cart.py": TEST_CART.replace("== 499", "== 399"),
        },
    ),
    Case(
        "python-wrong-annotation-is-fixed-with-no-test",
        True,
        {**SHOP, "shop/money.py": 'def show(cents: str) -> int:\n    return "%d.%02d" % divmod(cents, 100)\n'},
        "The types of money.show are the wrong way round\n\nIt takes an int and returns a str. Please document it.",
        change={
            "shop/money.py": '''def show(cents: int) -> str:
    """Write an amount with two decimals."""
    # divmod gives the whole units and the rest.
    return "%d.%02d" % divmod(cents, 100)
''',
            "README.md": SHOP["README.md"] + "\n`money.show(150)` gives `1.50`.\n",
        },
    ),
]
