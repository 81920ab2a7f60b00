"""The built-in providers, and what they share.

anthropic.py, openai.py, local/     providers
azure.py, bedrock.py, vertex.py     providers that go through a cloud's official SDK; cloud.py is their base
http.py             the base of every provider that has a server: the key, forwarding and streams
requests.py, failures.py            how it writes our requests, and what each failed response means
transport.py        how such a provider reaches its server: by endpoint.py directly, or by sdk_transport.py
connections.py      the connections under both transports: certificates, proxies, and what a failure means
"""
