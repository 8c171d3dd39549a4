"""Kafka settings: brokers, credentials and topic names. Every Kafka client is configured from a `Cluster`."""

import re
import ssl
from dataclasses import dataclass, field
from typing import Any, Literal

from threadcred.stream.errors import InputError

CONNECT_TIMEOUT_MS = 10_000
NO_TOPIC = "none"
_ADDRESS = re.compile(r"([^:/]+|\[.+\])(:\d{1,5})?")

SecurityProtocol = Literal["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"]
Mechanism = Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"]
StartOffset = Literal["earliest", "latest"]


@dataclass(frozen=True)
class Cluster:
    """Each field holds the command-line setting of the same name."""

    brokers: str  # comma-separated HOST:PORT addresses
    tweets_topic: str = "tweets"
    comments_topic: str = "comments"
    articles_topic: str = "articles"
    badges_topic: str = "badges"
    consumer_group: str = "threadcred-ingest"
    start_offset: StartOffset = "earliest"
    kafka_protocol: SecurityProtocol | None = None
    kafka_mechanism: Mechanism = "PLAIN"
    kafka_username: str | None = None
    kafka_password: str | None = field(default=None, repr=False)
    kafka_ca_file: str | None = None
    kafka_cert_file: str | None = None
    kafka_key_file: str | None = None

    def __post_init__(self) -> None:
        if self.uses_sasl != bool(self.kafka_username and self.kafka_password):
            raise InputError("SASL needs --kafka-username and THREADCRED_KAFKA_PASSWORD, and no other protocol does")
        if self.kafka_key_file and not self.kafka_cert_file:
            raise InputError("--kafka-key-file needs --kafka-cert-file")
        if invalid := [address for address in self.addresses if not _ADDRESS.fullmatch(address)]:
            raise InputError(f"--brokers must look like HOST:PORT, not `{invalid[0]}`")
        if not self.input_topics:
            raise InputError("at least one of the topics of tweets, comments and articles is needed")
        if self.badges_topic in self.input_topics:
            raise InputError(f"badges cannot go to `{self.badges_topic}`, which events are read from")

    @property
    def addresses(self) -> list[str]:
        return [broker.removeprefix("kafka://") for broker in self.brokers.replace(",", " ").split()]

    @property
    def input_topics(self) -> list[str]:
        topics = dict.fromkeys((self.tweets_topic, self.comments_topic, self.articles_topic))
        return [name for name in topics if name != NO_TOPIC]

    @property
    def protocol(self) -> SecurityProtocol:
        """The effective protocol. A password is sent without TLS only if `kafka_protocol` is SASL_PLAINTEXT."""
        has_tls_files = self.kafka_ca_file or self.kafka_cert_file
        return self.kafka_protocol or ("SASL_SSL" if self.kafka_username else "SSL" if has_tls_files else "PLAINTEXT")

    @property
    def uses_sasl(self) -> bool:
        return self.protocol.startswith("SASL")

    def create_ssl_context(self) -> ssl.SSLContext | None:
        """Return a context that verifies the broker's certificate and host name, or None if the protocol has no TLS."""
        if not self.protocol.endswith("SSL"):
            return None
        context = ssl.create_default_context(cafile=self.kafka_ca_file)
        if self.kafka_cert_file:
            context.load_cert_chain(self.kafka_cert_file, self.kafka_key_file)
        return context

    def get_client_options(self, timeout_ms: int = CONNECT_TIMEOUT_MS) -> dict[str, Any]:
        """Return the keyword arguments that connect any kafka-python client."""
        return {
            "bootstrap_servers": self.addresses,
            "bootstrap_timeout_ms": timeout_ms,
            "security_protocol": self.protocol,
            "ssl_context": self.create_ssl_context(),
            "sasl_mechanism": self.kafka_mechanism if self.uses_sasl else None,
            "sasl_plain_username": self.kafka_username,
            "sasl_plain_password": self.kafka_password,
        }

    def format_librdkafka_properties(self) -> str:
        """Format the connection settings, password included, as a configuration file for `kcat -F`."""
        properties = {
            "bootstrap.servers": ",".join(self.addresses),
            "security.protocol": self.protocol,
            "ssl.ca.location": self.kafka_ca_file,
            "ssl.certificate.location": self.kafka_cert_file,
            "ssl.key.location": self.kafka_key_file,
        }
        if self.uses_sasl:
            properties |= {
                "sasl.mechanism": self.kafka_mechanism,
                "sasl.username": self.kafka_username,
                "sasl.password": self.kafka_password,
            }
        return "\n".join(f"{name}={value}" for name, value in properties.items() if value)
