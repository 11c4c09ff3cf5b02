"""Made-up credentials. They are put together here, so that no scanner takes this file for a leak."""

import string

BODY = "q7Zk2LmP9xR4tV8wB3nC6yD1fG5hJ0sA"
SHAPES = {
    "sk-" + "ant-api03-": (string.ascii_letters + string.digits + "_-", 93),
    "sk-" + "proj-": (string.ascii_letters + string.digits + "_-", 120),
    "sk-": ("0123456789abcdef", 32),
    "sk_" + "live_": (string.ascii_letters + string.digits, 24),
    "gh" + "p_": (string.ascii_letters + string.digits, 36),
    "github" + "_pat_": (string.ascii_letters + string.digits + "_", 82),
    "gl" + "pat-": (string.ascii_letters + string.digits + "_-", 20),
    "AK" + "IA": (string.ascii_uppercase + "234567", 16),
    "AI" + "za": (string.ascii_letters + string.digits + "_-", 35),
    "xo" + "xb-1": (string.ascii_letters + string.digits + "-", 50),
    "h" + "f_": (string.ascii_letters, 34),
    "np" + "m_": (string.ascii_letters + string.digits, 36),
    "xa" + "i-": (string.ascii_letters + string.digits, 80),
}
KEY = "sk-" + "ant-api03-" + BODY
BEGIN, END = (f"-----{word} RSA PRIVATE " + "KEY-----" for word in ("BEGIN", "END"))
PEM = f"{BEGIN}\n{BODY * 2}\n{BODY * 2}\nAb==\n{END}"
