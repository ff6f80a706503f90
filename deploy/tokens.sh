# For the compose file: gives each service a token of its own, and creates the network that it may write to.
# To make one again, revoke it and remove its volume.
set -eu

make_token() {
    folder=/tokens/$1
    sensorfit token create --label "$@" > "$folder/draft"
    mv "$folder/draft" "$folder/token"
}

if [ ! -s /tokens/simulator/token ]; then
    sensorfit simulate air --network simulated --rounds 1 || echo "the simulator goes on with the network that exists"
    make_token simulator --right write --network simulated
fi

if [ ! -s /tokens/bridge/token ]; then
    python - <<'END'
import os

from sensorfit import Client

with Client(os.environ["SENSORFIT_URL"], os.environ["SENSORFIT_TOKEN"]) as client:
    if "sensors" not in [line["network"] for line in client.networks()]:
        client.create("sensors", {"kind": "pooled", "features": ["pm", "rh"]})
END
    make_token bridge --right write --network sensors
fi

[ -s /tokens/prometheus/token ] || make_token prometheus --right read
