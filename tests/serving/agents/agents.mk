# The agent frameworks, in an environment that lies over .venv.
AGENTS := .venv-agents

.PHONY: test-agents

# Without the first variable, importing LiteLLM fetches a list of prices.
test-agents: $(INSTALLED) $(AGENTS)/installed kernels
	LITELLM_LOCAL_MODEL_COST_MAP=True no_proxy=127.0.0.1 \
		$(AGENTS)/bin/python -m pytest -m agents tests/serving/agents

$(AGENTS)/installed: tests/serving/agents/requirements.txt | $(INSTALLED)
	$(call overlay,$(AGENTS))
	$(AGENTS)/bin/$(OVERLAY_INSTALL) --no-compile --requirement $<
	touch $@
