"""Nothing may talk, but for the openings named here."""

import ipaddress
import re
from collections.abc import Sequence

from deile.api import Settings, UsageError
from deile_plugin_k8s import config
from deile_plugin_k8s.stack import names
from deile_plugin_k8s.stack.names import Object, new
from deile_plugin_k8s.stack.part import Part

_PRIVATE = {
    "0.0.0.0/0": ("10.0.0.0/8", "100.64.0.0/10", "169.254.0.0/16", "172.16.0.0/12", "192.168.0.0/16"),
    "::/0": ("fc00::/7", "fe80::/10"),
}
_INTERNET = [{"ipBlock": {"cidr": cidr, "except": list(private)}} for cidr, private in _PRIVATE.items()]
_SCRAPERS = {"namespaceSelector": {"matchLabels": {"deile/scrapes": "true"}}}
_DNS = {"ports": [{"protocol": "UDP", "port": 53}, {"protocol": "TCP", "port": 53}]}


def policies(settings: Settings, parts: Sequence[Part], workers: Sequence[Part]) -> list[Object]:
    callers = {
        names.PIPELINE: [names.MONITOR, names.SHELL, names.BOT],
        names.MONITOR: [names.SHELL, names.BOT],
        names.BOT: [names.PIPELINE, names.MONITOR],
        **{worker.name: [names.PIPELINE] for worker in workers},
    }
    more = _openings(settings, [part.name for part in parts], [worker.name for worker in workers])
    found = [_policy("default-deny", {})]
    for part in parts:
        peers = [_pods(name) for name in callers.get(part.name, ()) if any(name == one.name for one in parts)]
        peers += [_SCRAPERS] * (part.name == names.PIPELINE or part in workers)
        # The API server's address cannot be known here, so those that need it get its usual ports to any address.
        web = {"ports": _tcp(443, 6443)} if part.rules else {"to": _INTERNET, "ports": _tcp(443)}
        egress: list[Object] = [_DNS, *[web] * (part.name != names.SHELL), *more[part.name]]
        called = [one for one in parts if one.port and part.name in callers.get(one.name, ())]
        egress += [{"to": [_pods(one.name)], "ports": _tcp(one.port or 0)} for one in called]
        ingress = [{"from": peers, "ports": _tcp(part.port)}] if part.port else []
        found.append(_policy(part.name, _pods(part.name)["podSelector"], ingress=ingress, egress=egress))
    return found


def _openings(settings: Settings, parts: Sequence[str], workers: Sequence[str]) -> dict[str, list[Object]]:
    found: dict[str, list[Object]] = {name: [] for name in parts}
    for text in settings[config.EGRESS]:
        try:
            given = re.fullmatch(r"([\w-]+)=(.+):(\d{1,5})", text.replace(" ", "").lower())
            if not (given and 0 < int(given[3]) < 65536):
                raise ValueError("it is not PART=CIDR:PORT")
            chosen = workers if given[1] == "workers" else [names.meant(given[1], parts)]
            rule = {"to": [{"ipBlock": {"cidr": str(ipaddress.ip_network(given[2]))}}], "ports": _tcp(int(given[3]))}
        except (UsageError, ValueError) as error:
            raise UsageError(f"{config.EGRESS.key} cannot hold '{text}': {str(error).rstrip('.')}.") from None
        for name in chosen:
            found[name].append(rule)
    return found


def _policy(name: str, selector: Object, **rules: list[Object]) -> Object:
    spec = {
        "podSelector": selector,
        "policyTypes": ["Ingress", "Egress"],
        **{way: one for way, one in rules.items() if one},
    }
    return new("networking.k8s.io/v1", "NetworkPolicy", name, spec=spec)


def _pods(name: str) -> Object:
    return {"podSelector": {"matchLabels": {"app": name}}}


def _tcp(*ports: int) -> list[Object]:
    return [{"protocol": "TCP", "port": port} for port in ports]
