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
# How keys are usually assigned. `KEY!` stands for the key.
ASSIGNMENTS = {
    "Go": [
        'apiKey := "KEY!"',
        "var clientSecret string = `KEY!`",
        'cfg := Config{APIKey: "KEY!"}',
        'const (\n\tstripeKey     = "KEY!"\n)',
        'var jwtKey = []byte("KEY!")',
        'os.Setenv("API_KEY", "KEY!")',
        'req.Header.Set("Authorization", "Bearer KEY!")',
    ],
    "PHP": [
        "'api_key' => 'KEY!',",
        "define('DB_PASSWORD', 'KEY!');",
        "$config['token'] = 'KEY!';",
        "private string $secret = 'KEY!';",
        "'key' => env('APP_KEY', 'KEY!'),",
        "$db_pass = 'KEY!';",
    ],
    "TypeScript": [
        'const apiKey: string = "KEY!";',
        'const token = process.env.TOKEN ?? "KEY!";',
        'private readonly apiKey?: string = "KEY!";',
        'new Client({ openaiKey: "KEY!" })',
        '<Map apiKey={"KEY!"} />',
        '"accessToken":\n  "KEY!",',
    ],
    "Python": [
        'API_KEY: Final[str] = "KEY!"',
        'password: SecretStr = SecretStr("KEY!")',
        'key = os.getenv("SECRET_KEY", "KEY!")',
        'key = os.environ.get("API_KEY", default="KEY!")',
        'api_key: str | None = Field(default="KEY!")',
        'api_key: Annotated[str, "secret"] = "KEY!"',
        'passphrase = (\n    "KEY!"\n)',
    ],
    "Kubernetes": [
        "- name: DB_PASSWORD\n  value: KEY!\n- name: PORT",
        '- {name: API_KEY, value: "KEY!"}',
        "data:\n  tls.key: KEY!\n",
        'stringData:\n  db-pass: "KEY!"',
        "password: >-\n  KEY!\n",
        "args:\n  - --api-key=KEY!\n",
    ],
    "Terraform": [
        'variable "api_token" {\n  type = string\n  default = "KEY!"\n}',
        'secret_key = "KEY!"',
        'client_secret   = sensitive("KEY!")',
        'name  = "API_KEY"\n  value = "KEY!"',
    ],
}
