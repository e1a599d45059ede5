# Written by `make generate`: do not edit.
name: sweny-triage
description: Sweeps production errors, files one ticket for each new bug and opens a PR with a proven fix.
branding:
  icon: alert-triangle
  color: orange
inputs:
  agent:
    description: 'claude, codex, gemini, openai-compatible, or none to investigate by rules. Default: the first
      of claude, codex and gemini that has a credential.'
  model:
    description: 'The model''s id. Default: claude-sonnet-5-6, gpt-6.2-sol or gemini-3.8-flash.'
  anthropic-api-key:
    description: An Anthropic API key.
  anthropic-workspace-id:
    description: The workspace (`wrkspc_...`) to use with an Anthropic API key that is not scoped to one.
  anthropic-auth-token:
    description: A gateway's token, used when there is no key.
  anthropic-base-url:
    description: 'The base URL of Anthropic''s API, or of a gateway. Default: `https://api.anthropic.com`.'
  claude-oauth-token:
    description: A subscription token from `claude setup-token`, passed only to Claude Code. Overrides the API key.
  use-bedrock:
    description: 'Reach Claude through Amazon Bedrock. Default: `false`.'
  bedrock-api-key:
    description: A Bedrock API key, instead of AWS credentials.
  use-vertex:
    description: 'Reach Claude through Google Vertex AI. Default: `false`.'
  vertex-region:
    description: 'The Vertex AI region. Default: `global`.'
  openai-api-key:
    description: An API key for OpenAI, or for an OpenAI-compatible server.
  openai-base-url:
    description: 'The base URL of OpenAI''s API, or of a compatible server, with its /v1. Default: `https://api.openai.com/v1`.'
  gemini-api-key:
    description: A Gemini API key.
  gemini-base-url:
    description: 'The base URL of Gemini''s OpenAI-compatible API. Default: `https://generativelanguage.googleapis.com/v1beta/openai`.'
  max-cost-usd:
    description: 'The maximum model cost of one run. Default: `5`.'
  max-daily-cost-usd:
    description: 'The maximum model cost of all runs in one UTC day. Default: `25`.'
  max-run-tokens:
    description: 'The maximum input and output tokens of one run on models of unknown price. Default: `2000000`.'
  model-price:
    description: Dollars per million tokens as INPUT/OUTPUT, such as 2/10, instead of the list price or where none
      is known.
  observability-provider:
    description: 'Error sources, comma-separated. Default: every configured source.'
  issue-tracker-provider:
    description: 'github-issues, linear, jira, gitlab or file. Default: the configured one.'
  source-control-provider:
    description: 'github, gitlab or file. Default: the configured one.'
  notification-provider:
    description: 'github-summary, console, slack, teams, discord, email, webhook or file, comma-separated. Default:
      every configured notifier.'
  workspace-tools:
    description: Additional skills whose read tools the investigation can use.
  time-range:
    description: 'The lookback window. Applies to files only if set explicitly. Default: `24h`.'
  severity-focus:
    description: 'errors, warnings or all. Default: `errors`.'
  service-filter:
    description: 'The services to sweep, as comma-separated globs. Default: `*`.'
  environment:
    description: 'The environment to sweep; * for all. Default: all except known non-production ones.'
  ignore:
    description: Regular expressions, one per line. Events that match are dropped.
  redact:
    description: Regular expressions, one per line, that match additional text to redact.
  service-map-path:
    description: 'A file that lists each service''s paths, owners and aliases. Default: `.github/service-map.yml`.'
  investigation-depth:
    description: 'quick, standard or thorough: the amount of evidence and reasoning per error. Default: `standard`.'
  source-maps:
    description: A directory with the source maps of the deployed JavaScript, if the checkout lacks them.
  max-investigate-turns:
    description: 'The maximum number of model requests for a read-only node. Default: `50`.'
  max-implement-turns:
    description: 'The maximum number of model requests for a node that edits code. Default: `30`.'
  additional-instructions:
    description: Text to add to the prompt of every model node.
  novelty-mode:
    description: 'When false, errors that are already known are investigated again. Default: `true`.'
  rules:
    description: 'Rules that every model node must follow: text, a ./file or a URL.'
  context:
    description: 'Context for every model node: text, a ./file or a URL.'
  offline:
    description: 'Reject rules, context and templates that are URLs. Default: `false`.'
  file-root:
    description: 'The directory that rules, context and template files must be in. Default: the repository.'
  fetch:
    description: '{auth: {HOST: ENV_NAME}}: the variable with each host''s bearer token.'
  allow-private-hosts:
    description: Hosts on a private network that documents may be fetched from.
  issue-override:
    description: 'Fix this ticket instead of sweeping: a number, key or URL.'
  again:
    description: 'With a ticket to fix: write a new fix even if a user closed the previous PR. Default: `false`.'
  issue-labels:
    description: Labels to add to sweny, agent and triage.
  issue-template:
    description: 'The template for tickets: text, a ./file or a URL.'
  assign:
    description: 'owners, to assign and mention those in the service map or CODEOWNERS; or none. Default: `owners`.'
  reopen-grace:
    description: 'How long after a merged fix its error may still occur. Default: `24h`.'
  allow-public:
    description: 'Run even if tickets, PRs or the job''s log are public. Default: `false`.'
  repository:
    description: 'owner/name. Default: the origin remote''s.'
  base-branch:
    description: 'The branch that fixes start from. Default: the repository''s default.'
  git-user-name:
    description: 'The author and committer name of sweny''s commits. Default: the token''s account is the author.'
  git-user-email:
    description: 'The author and committer email of sweny''s commits. Default: that of the token''s account.'
  pr-labels:
    description: 'Labels for PRs. Default: `agent,triage,needs-review`.'
  max-open-prs:
    description: 'No new fix is written while this many of sweny''s PRs are open. Default: `3`.'
  pr-template:
    description: 'The template for PRs: text, a ./file or a URL.'
  review-mode:
    description: 'review, or auto to turn on auto-merge for proven, low-risk fixes. Default: `review`.'
  log-file:
    description: A log to read, plain or gzip; - is standard input. One path per line.
  workflow:
    description: A workflow file to run instead of the built-in triage; or follow-up; or, in the Action, report.
  input:
    description: The workflow's input, as a JSON object.
  dry-run:
    description: 'Investigate only: no write tool, and stop at the first branch. Default: `false`.'
  stage:
    description: 'Run every step, but preview each write instead of performing it. Default: `false`.'
  timeout:
    description: 'The run''s time limit. Default: `30m`.'
  verbose:
    description: 'Also show each tool call. Default: `false`.'
  working-directory:
    description: 'The directory to run in. Default: `.`.'
  output-dir:
    description: 'The directory for results, memory and local tickets. Default: `.sweny/output`.'
  memory:
    description: 'The memory store: file, or git for the ref refs/sweny/memory. Default: git in GitHub Actions.'
  sandbox:
    description: 'Where the model''s shell and the tests run: auto, container, bubblewrap, or off for this machine,
      unconfined. Default: `auto`.'
  test-image:
    description: 'The container sandbox''s image. Default: the CI job''s, or the official one for the project''s
      language.'
  setup-command:
    description: 'Installs what the tests need: once, on the base, with network and no secrets. Default: from the
      CI file or the manifests.'
  build-command:
    description: 'Builds what the tests import: after setup, and after every edit. Default: from the CI file or
      the manifests.'
  test-command:
    description: 'Runs the repository''s whole suite. Default: from the CI file or the manifests.'
  test-env:
    description: Variables for the tests, one NAME=value per line, besides the CI job's. No secrets.
  test-services:
    description: 'Images of the services that the tests need on localhost, such as postgres:16, or none. Default:
      the CI job''s.'
  test-timeout:
    description: 'The timeout for each command in the sandbox. Default: `10m`.'
  log-command:
    description: A shell command that prints logs and ends, such as kubectl logs deploy/shop --since=1h.
  alert:
    description: 'One alert to triage: its text, or the JSON of its webhook.'
  sentry-auth-token:
    description: A Sentry token with event:read.
  sentry-org:
    description: The Sentry organization's slug.
  sentry-project:
    description: 'Sentry projects, as a comma list. Default: all.'
  sentry-base-url:
    description: 'The URL of Sentry or GlitchTip. Default: `https://sentry.io`.'
  sentry-query:
    description: A Sentry search that issues must also match.
  sentry-values:
    description: 'Show the model the values of local variables and request data, and not only their names and types.
      Default: `false`.'
  dd-api-key:
    description: Datadog's API key.
  dd-app-key:
    description: Datadog's application key.
  dd-site:
    description: 'Datadog''s site. Default: `datadoghq.com`.'
  dd-api-url:
    description: 'Datadog''s API URL. Default: the site''s.'
  dd-storage-tier:
    description: 'Datadog''s log storage tiers, as a comma list. Default: `indexes,flex`.'
  dd-query:
    description: A Datadog search that logs and issues must also match.
  betterstack-api-token:
    description: A Better Stack API token, for incidents and sources.
  betterstack-source-id:
    description: 'Log sources'' ids, as a comma list. Default: all.'
  betterstack-table-name:
    description: 'Log tables, such as t123456.shop, as a comma list. Default: those of the sources.'
  betterstack-query-endpoint:
    description: The host of Better Stack's SQL connection.
  betterstack-query-username:
    description: The SQL connection's user.
  betterstack-query-password:
    description: The SQL connection's password.
  betterstack-query:
    description: An SQL condition that logs must also meet.
  betterstack-telemetry-url:
    description: 'The URL of Better Stack''s Telemetry API. Default: `https://telemetry.betterstack.com`.'
  betterstack-uptime-url:
    description: 'The URL of Better Stack''s Uptime API. Default: `https://uptime.betterstack.com`.'
  loki-url:
    description: Loki's URL.
  loki-api-key:
    description: Loki's bearer token, or the password of loki-user.
  loki-user:
    description: The user for Basic auth, as on Grafana Cloud.
  loki-org-id:
    description: The Loki tenant.
  loki-query:
    description: 'A LogQL log query, such as {namespace="shop"}. Default: all.'
  newrelic-api-key:
    description: A New Relic user key.
  newrelic-account-id:
    description: 'The New Relic account. Default: the only one.'
  newrelic-region:
    description: 'us, eu or jp. Default: `us`.'
  newrelic-api-url:
    description: 'NerdGraph''s URL. Default: the region''s.'
  newrelic-query:
    description: An NRQL condition that events must also meet.
  prometheus-url:
    description: Prometheus's URL.
  prometheus-token:
    description: A bearer token for Prometheus.
  prometheus-query:
    description: Label matchers that alerts must match, such as team="shop".
  alertmanager-url:
    description: Alertmanager's URL.
  alertmanager-token:
    description: A bearer token for Alertmanager.
  alertmanager-query:
    description: Label matchers that alerts must match, one per line, such as team="shop".
  elastic-url:
    description: The URL of Elasticsearch or OpenSearch.
  elastic-api-key:
    description: An Elasticsearch API key, encoded.
  elastic-username:
    description: The user for Basic auth.
  elastic-password:
    description: The password of elastic-username.
  elastic-index:
    description: 'The indexes or data streams with logs. Default: `logs-*`.'
  elastic-time-field:
    description: 'The field with an event''s time. Default: `@timestamp`.'
  elastic-query:
    description: A Lucene query that events must also match.
  cloudwatch-log-group-prefix:
    description: Log group name prefixes, as a comma list.
  cloudwatch-region:
    description: The log groups' region.
  cloudwatch-url:
    description: 'The URL of CloudWatch Logs. Default: the region''s.'
  cloudwatch-query:
    description: A Logs Insights condition that events must also meet.
  splunk-url:
    description: The URL of Splunk's REST API, usually on port 8089.
  splunk-token:
    description: A Splunk authentication token.
  splunk-index:
    description: 'Splunk indexes, as a comma list. Default: `*`.'
  splunk-query:
    description: A Splunk search that events must also match.
  pagerduty-api-token:
    description: A PagerDuty REST API key.
  pagerduty-api-url:
    description: 'PagerDuty''s API URL. Default: `https://api.pagerduty.com`.'
  pagerduty-query:
    description: Filters for incidents, such as team_ids[]=P1A2B3C.
  github-token:
    description: The token for GitHub. In the Action, the job's own.
    default: ${{ github.token }}
  bot-token:
    description: An App or personal access token for pushes and PRs, so that CI runs on them.
  github-server-url:
    description: 'GitHub''s web URL. Default: github.com.'
  github-api-url:
    description: 'GitHub''s REST API URL. Default: the server''s.'
  github-graphql-url:
    description: 'GitHub''s GraphQL URL. Default: the server''s.'
  gitlab-token:
    description: A GitLab access token with the api scope.
  gitlab-project-id:
    description: 'The project''s number, or its path: group/name.'
  gitlab-base-url:
    description: 'GitLab''s URL. Default: `https://gitlab.com`.'
  linear-api-key:
    description: A Linear API key or OAuth token.
  linear-api-url:
    description: 'Linear''s API. Default: `https://api.linear.app/graphql`.'
  linear-team-id:
    description: 'The team that gets tickets: its id, or a key such as ENG.'
  linear-bug-label-id:
    description: A label for every ticket, by id or name.
  linear-triage-label-id:
    description: A second label for every ticket, by id or name.
  linear-state-backlog:
    description: The state for new and reopened tickets, by id or name.
  linear-state-in-progress:
    description: The state for a ticket that is being fixed, by id or name.
  linear-state-peer-review:
    description: The state for a ticket that has a PR, by id or name.
  jira-base-url:
    description: The Jira site, such as https://acme.atlassian.net.
  jira-api-url:
    description: 'For a token with scopes: https://api.atlassian.com/ex/jira/CLOUD_ID. Default: the site.'
  jira-email:
    description: The email address of the API token's account.
  jira-api-token:
    description: An Atlassian API token.
  jira-personal-token:
    description: 'For Jira Data Center: a personal access token, in place of an API token.'
  jira-project:
    description: The key of the project that gets tickets.
  jira-issue-type:
    description: 'The type of new tickets. Default: Bug, else Task.'
  jira-fields:
    description: More fields for new tickets, as a JSON object by field id.
  jira-state-in-progress:
    description: The status for a ticket that is being fixed.
  jira-state-peer-review:
    description: The status for a ticket that has a PR.
  slack-webhook-url:
    description: A Slack incoming webhook.
  slack-bot-token:
    description: A Slack bot's token, to read channels and post to slack-channel.
  slack-channel:
    description: The one channel that the bot posts to.
  slack-team-id:
    description: Refuse a bot or webhook of any other Slack workspace.
  slack-api-url:
    description: 'The URL of Slack''s Web API. Default: `https://slack.com/api`.'
  discord-webhook-url:
    description: A Discord channel's webhook.
  teams-webhook-url:
    description: A Microsoft Teams Workflows webhook.
  smtp-url:
    description: smtp://user:password@host:587, or smtps://.
  email-from:
    description: The sender's address.
  email-to:
    description: The recipients, as a comma list.
  smtp-token-url:
    description: 'For Microsoft 365, which takes no password: https://login.microsoftonline.com/TENANT/oauth2/v2.0/token.'
  smtp-client-id:
    description: The Entra application's id, for smtp-token-url.
  smtp-client-secret:
    description: The Entra application's client secret.
  notification-webhook-url:
    description: The webhook of the notification-provider. With none named, a Slack, Discord or Teams URL is recognised.
  webhook-signing-secret:
    description: Signs the generic webhook's payloads.
  mcp-servers-json:
    description: 'MCP servers as JSON: each name maps to {command, args, env} or {url, headers}, and perhaps read_only_tools.'
  allow-skill-stdio-command:
    description: 'Let skills from the checkout start their MCP servers'' commands, which run outside the sandbox.
      Default: `false`.'
  allow-skill-hosts:
    description: 'The MCP hosts that the checkout''s skills may use: a comma list of HOST, or HOST=VARIABLE to send
      it VARIABLE.'
  cli-version:
    description: Has no effect here.
  node-version:
    description: Has no effect here.
  cloud-token:
    description: Has no effect here.
  notion-api-key:
    description: 'Not supported: add the service''s MCP server to mcp-servers-json.'
  monday-token:
    description: 'Not supported: add the service''s MCP server to mcp-servers-json.'
  asana-access-token:
    description: 'Not supported: add the service''s MCP server to mcp-servers-json.'
outputs:
  status:
    description: '`success` or `failed`. It is the only output of a run that could not start.'
  novel-count:
    description: How many findings are new, low ones included.
  duplicate-count:
    description: How many findings already had a ticket.
  issue-count:
    description: How many tickets were filed. Previews do not count.
  issue-urls:
    description: The URLs of those tickets, one per line.
  pr-url:
    description: The URL of the PR, if one was opened.
  cost-usd:
    description: What the model cost, in dollars.
  result-path:
    description: 'The JSON result, relative to the workspace: what `sweny triage --json` prints.'
runs:
  using: docker
  image: Dockerfile
