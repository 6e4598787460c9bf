ARG RUNNER_IMAGE=agentrun-runner
FROM $RUNNER_IMAGE
COPY --chown=65532:65532 . /opt/agentrun/office-tools
RUN pip install /opt/agentrun/office-tools
