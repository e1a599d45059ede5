"""The field names that loggers use in a record, shared by the log parser and the log service queries.

Each list is in order of preference. A dot matches a nested object or a literal dot.
"""


def _split_names(text: str) -> tuple[str, ...]:
    return tuple(text.split())


# The level set by the application.
LEVEL_FIELDS = _split_names(
    "level_name levelname level log.level record.level.name @l @level lvl loglevel LogLevel Level levelName"
)
# The level set by a platform or log service, which is often only a default.
SEVERITY_FIELDS = _split_names("severity severityText severity_text status PRIORITY")
TIME_FIELDS = _split_names(
    "@timestamp timestamp time ts @t asctime datetime record.time.timestamp timeUnixNano observedTimeUnixNano "
    "__REALTIME_TIMESTAMP Timestamp date dt _time TimeGenerated lastTimestamp"
)
MESSAGE_FIELDS = _split_names(
    "@mt MessageTemplate RenderedMessage message msg record.message @m @message Message event log MESSAGE "
    "textPayload body Body line text errorMessage short_message _raw"
)
SERVICE_FIELDS = _split_names(
    "service.name service service_name serviceName app application serviceContext.service "
    "resource.labels.service_name resource.labels.function_name resource.labels.container_name "
    "kubernetes.container_name CONTAINER_NAME SYSLOG_IDENTIFIER _SYSTEMD_UNIT"
)
LOGGER_FIELDS = _split_names("name logger logger_name channel SourceContext")
ENVIRONMENT_FIELDS = _split_names(
    "environment env deployment.environment.name deployment.environment service.environment dd.env"
)
RELEASE_FIELDS = _split_names("release service.version serviceContext.version dd.version app_version version")
STREAM_FIELDS = _split_names(
    "logStreamName @logStream kubernetes.pod_name resource.labels.pod_name labels.instanceId _PID stream"
)
# The error's origin precedes the logging call site: zap writes both `errorVerbose` and `stacktrace`.
STACK_FIELDS = _split_names(
    "err.stack error.stack error.stack_trace exception.stacktrace exception.stack errorVerbose stack_trace stacktrace "
    "stackTrace stack exc_info exception Exception @x traceback backtrace error.backtrace context.exception "
    "full_message text"
)
EXCEPTION_TYPE_FIELDS = _split_names(
    "err.type err.name error.type error.kind error.name error.class exception.type errorType context.exception.class "
    "exception.class exception.name exception.exception_class error_class exception_name"
)
ERROR_FIELDS = _split_names(
    "err.message error.message exception.message context.exception.message error err err.code error.code"
)
STATUS_FIELDS = _split_names(
    "status_code statusCode http.status_code http.response.status_code httpRequest.status res.statusCode "
    "response.status status"
)
METHOD_FIELDS = _split_names(
    "method http.method http.request.method httpRequest.requestMethod req.method request_method"
)
PATH_FIELDS = _split_names("route path url http.route url.path httpRequest.requestUrl req.url request_uri uri")
