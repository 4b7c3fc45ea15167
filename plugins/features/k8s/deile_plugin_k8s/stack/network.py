"""The NetworkPolicies. All traffic is denied, except what is allowed here."""

import ipaddress
import re
from collections.abc import Sequence

from deile.api import Settings, UsageError
from deile.internal import HostRule, core_settings
from deile_plugin_k8s import config
from deile_plugin_k8s.stack import names
from deile_plugin_k8s.stack.component import Component
from deile_plugin_k8s.stack.names import Object, new_object

_PRIVATE_RANGES = {
    "0.0.0.0/0": ("10.0.0.0/8", "100.64.0.0/10", "169.254.0.0/16", "172.16.0.0/12", "192.168.0.0/16"),
    "::/0": ("fc00::/7", "fe80::/10"),
}
_PUBLIC_ADDRESSES = [{"ipBlock": {"cidr": cidr, "except": list(private)}} for cidr, private in _PRIVATE_RANGES.items()]
_METRICS_SCRAPERS = {"namespaceSelector": {"matchLabels": {"deile/scrapes": "true"}}}
_DNS = {"ports": [{"protocol": "UDP", "port": 53}, {"protocol": "TCP", "port": 53}]}
_EGRESS_SETTING = re.compile(r"(?P<part>[\w-]+)=(?P<cidr>.+):(?P<port>\d{1,5})")


def policies(settings: Settings, components: Sequence[Component], workers: Sequence[Component]) -> list[Object]:
    """One policy that denies everything, and one for each component. `workers` are among the `components`."""
    component_names = [component.name for component in components]
    worker_names = [worker.name for worker in workers]
    allowed_callers = {
        names.PIPELINE: [names.MONITOR, names.SHELL, names.BOT],
        names.MONITOR: [names.SHELL, names.BOT],
        names.BOT: [names.PIPELINE, names.MONITOR],
        **{name: [names.PIPELINE] for name in worker_names},
    }
    extra_egress = _configured_egress(settings, component_names, worker_names)
    result = [_policy("default-deny", {}, ingress=[], egress=[])]
    for component in components:
        peers = [_pods_of(name) for name in allowed_callers.get(component.name, ()) if name in component_names]
        if component.name == names.PIPELINE or component.name in worker_names:
            peers.append(_METRICS_SCRAPERS)
        ingress = [{"from": peers, "ports": _tcp(component.port)}] if component.port else []

        egress: list[Object] = [_DNS]
        if component.rbac_rules:
            # The API server's address is not known here, so its usual ports are allowed at any address.
            egress.append({"ports": _tcp(443, 6443)})
        elif component.name != names.SHELL:
            egress.append({"to": _PUBLIC_ADDRESSES, "ports": _tcp(443)})
        egress += extra_egress[component.name]
        if component.name in worker_names:
            egress += _sandbox_egress(settings)
        for callee in components:
            if callee.port and component.name in allowed_callers.get(callee.name, ()):
                egress.append({"to": [_pods_of(callee.name)], "ports": _tcp(callee.port)})
        result.append(_policy(component.name, _pods_of(component.name)["podSelector"], ingress, egress))
    return result


def _sandbox_egress(settings: Settings) -> list[Object]:
    """What the sandbox lets commands reach. A policy cannot name a host, so the proxy in the pod checks the names."""
    network = settings[core_settings.NETWORK]
    if network != "allowlist":
        return [{"to": _PUBLIC_ADDRESSES}] if network else []
    rules: list[Object] = []
    for allowed in map(HostRule.parse, settings[core_settings.ALLOWED_HOSTS]):
        try:
            peers: list[Object] = [{"ipBlock": {"cidr": str(ipaddress.ip_network(allowed.host))}}]
        except ValueError:
            peers = [*_PUBLIC_ADDRESSES]
        rule = {"to": peers, "ports": _tcp(allowed.port) if allowed.port else _tcp(80, 443)}
        if allowed.host != "localhost" and rule not in rules:
            rules.append(rule)
    return rules


def _configured_egress(
    settings: Settings, component_names: Sequence[str], worker_names: Sequence[str]
) -> dict[str, list[Object]]:
    """Each component's rules from the setting `k8s.egress`."""
    rules: dict[str, list[Object]] = {name: [] for name in component_names}
    for text in settings[config.EGRESS]:
        try:
            match = _EGRESS_SETTING.fullmatch(text.replace(" ", "").lower())
            if not match or not 0 < int(match["port"]) < 65536:
                raise ValueError("it is not PART=CIDR:PORT")
            if match["part"] == "workers":
                sources = worker_names
            else:
                sources = [names.resolve_deployment(match["part"], component_names)]
            network = ipaddress.ip_network(match["cidr"])
        except (UsageError, ValueError) as error:
            raise UsageError(f"{config.EGRESS.key} has the invalid entry '{text}': {str(error).rstrip('.')}.") from None
        for name in sources:
            rules[name].append({"to": [{"ipBlock": {"cidr": str(network)}}], "ports": _tcp(int(match["port"]))})
    return rules


def _policy(name: str, selector: Object, ingress: Sequence[Object], egress: Sequence[Object]) -> Object:
    spec: Object = {"podSelector": selector, "policyTypes": ["Ingress", "Egress"]}
    if ingress:
        spec["ingress"] = ingress
    if egress:
        spec["egress"] = egress
    return new_object("networking.k8s.io/v1", "NetworkPolicy", name, spec=spec)


def _pods_of(name: str) -> Object:
    return {"podSelector": {"matchLabels": {"app": name}}}


def _tcp(*ports: int) -> list[Object]:
    return [{"protocol": "TCP", "port": port} for port in ports]
