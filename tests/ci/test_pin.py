"""`accelrun pin`, against real git and a real registry server. Faults come from mock servers."""

import base64
import contextlib
import json
import socket
import subprocess
import urllib.parse

import pytest
from ci_lab import Registry, Upstream, digest, git, server, tool
from lab import alive, wait_for

SECRET = "s3cret-t0ken"
LOGIN = base64.b64encode(f"me:{SECRET}".encode()).decode()


@pytest.fixture
def upstream(lab):
    return Upstream(lab.home / "upstream")


@pytest.fixture
def registry(lab):
    with contextlib.closing(Registry(lab.home)) as registry:
        yield registry


def lock(lab):
    return json.loads((lab.project / "accelrun.lock").read_text())


def candidates(lab, *images):
    lab.write("accelrun.toml", f"[images.base]\ncandidates = {json.dumps(images)}\n")


def test_each_kind_of_ref_gives_its_commit(lab, upstream):
    git(upstream.path, "tag", "-a", "-m", "release", "v1")
    git(upstream.path, "tag", "light")
    decoy = upstream.move()
    git(upstream.path, "branch", "a/main")
    tip = upstream.move()
    refs = {"main": tip, "HEAD": tip, "v1": upstream.first, "light": upstream.first}
    refs |= {"a/main": decoy, "refs/tags/v1": upstream.first, decoy: decoy}
    lab.write("accelrun.toml", "".join(upstream.settings(r, f"u{i}") for i, r in enumerate(refs)))
    lab.accelrun("pin").expect(0, tip)
    assert lock(lab)["schema"] == 1
    assert {it["ref"]: it["commit"] for it in lock(lab)["upstreams"].values()} == refs


@pytest.mark.parametrize(
    ("ref", "code", "words"),
    [
        ("mian", 1, 'no branch or tag "mian"'),
        ("both", 1, "refs/heads/both or refs/tags/both"),
        ("--upload-pack=x", 2, "line 3"),
        ("$(touch${IFS}made)", 1, "no branch or tag"),
    ],
)
def test_a_failed_pin_leaves_the_old_lock(lab, upstream, ref, code, words):
    lab.write("accelrun.toml", upstream.settings())
    lab.accelrun("pin").expect(0)
    git(upstream.path, "tag", "both")
    upstream.move()
    git(upstream.path, "branch", "both")
    lab.write("accelrun.toml", upstream.settings(ref, "zeta") + upstream.settings())
    lab.accelrun("pin").expect(code, words)
    assert lock(lab)["upstreams"]["torch"]["commit"] == upstream.first
    assert sorted(path.name for path in lab.project.iterdir()) == ["accelrun.lock", "accelrun.toml"]


def test_a_login_in_an_address_is_used_and_never_shown(lab, upstream):
    git(upstream.path, "update-server-info")

    def answer(request):
        if request.headers["Authorization"] != f"Basic {LOGIN}":
            return 401, {"WWW-Authenticate": 'Basic realm="git"'}, b""
        file = upstream.path / request.path.partition("?")[0][1:]
        if not file.is_file():
            return 403, {"Content-Type": "text/plain"}, f"{SECRET} may not".encode()
        return 200, {}, file.read_bytes()

    with server(answer) as host:
        for path, code in [(".git", 0), ("other", 1)]:
            lab.write("accelrun.toml", f'upstreams.a.git = "http://me:{SECRET}@{host}/{path}"')
            result = lab.accelrun("pin").expect(code, f"http://{host}/{path}")
            assert SECRET not in result.text + str(lock(lab))
    assert lock(lab)["upstreams"]["a"]["commit"] == upstream.first


def test_the_first_image_that_exists_is_pinned_with_its_tag(lab, upstream, registry):
    old, _ = registry.push("rocm/torch", "7.2.2"), registry.push("rocm/torch", "7.2.1")
    index = registry.push_index("many", "v1")
    base = f"{registry.host}/rocm/torch"
    settings = f"""
        [images.base]
        candidates = [
            "{registry.host}/no/such",
            {{ image = "{base}:7.2.3", tag = "mori:723" }},
            {{ image = "{base}:7.2.2", tag = "mori:722" }},
            "{base}:7.2.1",
        ]
        [images.many]
        candidates = ["{registry.host}/many:v1"]
        [images.exact]
        candidates = ["{base}@{old["digest"]}"]
    """
    lab.write("accelrun.toml", upstream.settings() + settings)
    outputs = lab.write("outputs", "earlier=1\n")
    result = lab.accelrun("pin", env={"GITHUB_OUTPUT": str(outputs)}).expect(0)
    assert result.err.count("was not found") == 2 and f"{base}:7.2.3 was not found" in result.err
    images = lock(lab)["images"]
    assert images["base"] == {"image": f"{base}:7.2.2", "digest": old["digest"], "tag": "mori:722"}
    assert images["many"]["digest"] == index["digest"]
    assert set(outputs.read_text().splitlines()) >= {
        "earlier=1",
        f"upstream-torch={upstream.first}",
        f"image-base={base}:7.2.2@{old['digest']}",
        f"image-exact={base}@{old['digest']}",
        "tag-base=mori:722",
    }
    candidates(lab, f"{base}:8")
    lab.accelrun("pin").expect(1, "no candidate exists")


@pytest.mark.parametrize(
    ("status", "words"),
    [(401, "docker login"), (403, "403"), (429, "rate limit"), (503, "503"), (404, "not as a reg")],
)
def test_only_a_registrys_not_found_moves_on(lab, registry, status, words):
    registry.push("next", "latest")
    with server(lambda _: (status, {}, b"<html>")) as host:
        candidates(lab, f"{host}/first", f"{registry.host}/next")
        lab.accelrun("pin").expect(1, words)
    assert not (lab.project / "accelrun.lock").exists()


def test_a_registrys_own_code_for_not_found_moves_on(lab, registry):
    pushed = registry.push("next", "latest")
    body = json.dumps({"errors": [{"code": "TAG_EXPIRED", "message": "Tag has expired"}]})
    with server(lambda _: (404, {}, body.encode())) as host:
        candidates(lab, f"{host}/first", f"{registry.host}/next")
        lab.accelrun("pin").expect(0, "first was not found", pushed["digest"])


def test_silence_is_an_error(lab):
    tool("git")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        host = f"127.0.0.1:{silent.getsockname()[1]}"
        candidates(lab, f"{host}/a")
        lab.accelrun("pin", "--timeout=300ms").expect(1, "did not answer within 300ms")
        lab.write("accelrun.toml", f'upstreams.a.git = "http://{host}/a"')
        lab.accelrun("pin", "--timeout=300ms").expect(1, "did not end within 300ms")


def test_basic_logins_and_a_registry_that_sends_no_digest(lab):
    manifest = b'{"schemaVersion": 2}'

    def answer(request):
        if request.headers["Authorization"] == f"Basic {LOGIN}":
            return 200, {}, manifest
        return 401, {"WWW-Authenticate": 'Basic realm="x"'}, b""

    with server(answer) as host:
        candidates(lab, f"{host}/a")
        lab.write("../.docker/config.json", json.dumps({"auths": {host: {"auth": LOGIN}}}))
        lab.accelrun("pin").expect(0, digest(manifest))


def test_a_proxy_is_asked_for_the_registry(lab):
    asked = []
    with server(lambda request: (asked.append(request.path) or 403, {}, b"")) as proxy:
        candidates(lab, "registry.invalid/a")
        result = lab.accelrun("pin", env={"HTTPS_PROXY": f"http://me:{SECRET}@{proxy}"})
    assert SECRET not in result.expect(1, "cannot ask registry.invalid").text
    assert asked == ["registry.invalid:443"]


def openssl(*arguments, given=None):
    command = [tool("openssl"), *arguments]
    return subprocess.run(command, input=given, capture_output=True, check=True).stdout


def signed_token(key, certificate, repository):
    def part(data):
        return base64.urlsafe_b64encode(data).rstrip(b"=")

    chain = ["".join(certificate.read_text().splitlines()[1:-1])]
    access = [{"type": "repository", "name": repository, "actions": ["pull"]}]
    claims = {"iss": "lab", "aud": "lab", "exp": 2**33, "access": access}
    parts = [{"typ": "JWT", "alg": "RS256", "x5c": chain}, claims]
    text = b".".join(part(json.dumps(it).encode()) for it in parts)
    return (text + b"." + part(openssl("dgst", "-sha256", "-sign", key, given=text))).decode()


def test_tls_tokens_and_each_kind_of_stored_login(lab, registry):
    pushed = registry.push("private/base", "v1")
    key, certificate = lab.home / "key.pem", lab.home / "certificate.pem"
    names = ["-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=CA:FALSE"]
    files = ["-keyout", key, "-out", certificate]
    openssl("req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=lab", *names, *files)

    def issue(request):
        form = request.rfile.read(int(request.headers["Content-Length"] or 0)).decode()
        fields = dict(urllib.parse.parse_qsl(form or request.path.partition("?")[2]))
        known = request.headers["Authorization"] == f"Basic {LOGIN}"
        if not known and fields.get("refresh_token") != SECRET:
            return 401, {}, b""
        token = signed_token(key, certificate, fields["scope"].split(":")[1])
        return 200, {}, json.dumps({"access_token" if form else "token": token}).encode()

    with server(issue) as issuer:
        auth = {"realm": f"http://{issuer}/token", "service": "lab", "issuer": "lab"}
        auth["rootcertbundle"] = str(certificate)
        tls = {"certificate": str(certificate), "key": str(key)}
        with contextlib.closing(Registry(lab.home, "tls", tls, auth={"token": auth})) as private:
            host = private.host
            candidates(lab, f"{host}/private/base:v2", f"{host}/private/base:v1")
            lab.accelrun("pin").expect(1, "certificate")
            lab.env["SSL_CERT_FILE"] = str(certificate)
            lab.accelrun("pin").expect(1, "401", "docker login")
            stored = json.dumps({"Username": "me", "Secret": SECRET})
            lab.tool("docker-credential-lab", f"[ \"$(cat)\" = {host} ] && echo '{stored}'")
            for config in [
                {"auths": {f"https://{host}": {"auth": LOGIN}}},
                {"auths": {host: {"identitytoken": SECRET}}},
                {"credHelpers": {host: "lab"}, "credsStore": "other"},
            ]:
                lab.write("../.docker/config.json", json.dumps(config))
                result = lab.accelrun("pin").expect(0, "v2 was not found", pushed["digest"])
                shown = result.text + str(lock(lab))
                assert SECRET not in shown and LOGIN not in shown


def test_a_login_helper_that_hangs_is_ended(lab):
    lab.tool("docker-credential-lab", 'echo $$ >"$HOME/helper"; exec sleep 600')
    lab.write("../.docker/config.json", json.dumps({"credsStore": "lab"}))
    with server(lambda _: (401, {"WWW-Authenticate": 'Basic realm="x"'}, b"")) as host:
        candidates(lab, f"{host}/a")
        lab.accelrun("pin", "--timeout=2s").expect(
            1, 'docker-credential-lab" did not end within 2s'
        )
    wait_for(lambda: not alive(int((lab.home / "helper").read_text())))
