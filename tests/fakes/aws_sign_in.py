"""The AWS services that exchange a token for temporary credentials: STS, and IAM Identity Center (SSO)."""

from urllib.parse import parse_qs

from tests.fakes.server import FakeService, Response, route

WEB_IDENTITY_TOKEN = "dummy-web-identity-token"
REFRESH_TOKEN = "dummy-refresh-token"
_ACCESS_TOKEN = "dummy-access-token"


class FakeAwsSignIn(FakeService):
    key_id = "dummy-temporary-key-id"

    @property
    def env(self):
        return {f"AWS_ENDPOINT_URL_{service}": self.url for service in ("STS", "SSO", "SSO_OIDC")}

    @route("POST", "/")
    def assume_role_with_web_identity(self, request):
        assert parse_qs(request.body.decode())["WebIdentityToken"] == [WEB_IDENTITY_TOKEN]
        body = f"""
            <AssumeRoleWithWebIdentityResponse><AssumeRoleWithWebIdentityResult><Credentials>
              <AccessKeyId>{self.key_id}</AccessKeyId>
              <SecretAccessKey>dummy</SecretAccessKey>
              <SessionToken>dummy</SessionToken>
              <Expiration>2100-01-01T00:00:00Z</Expiration>
            </Credentials></AssumeRoleWithWebIdentityResult></AssumeRoleWithWebIdentityResponse>"""
        return Response(body, headers={"content-type": "text/xml"})

    @route("POST", "/token")
    def create_token(self, request):
        assert request.json["refreshToken"] == REFRESH_TOKEN
        return {"accessToken": _ACCESS_TOKEN, "tokenType": "Bearer", "expiresIn": 3600}

    @route("GET", "/federation/credentials")
    def get_role_credentials(self, request):
        assert request.headers["x-amz-sso_bearer_token"] == _ACCESS_TOKEN
        credentials = {"accessKeyId": self.key_id, "secretAccessKey": "dummy", "sessionToken": "dummy"}
        return {"roleCredentials": credentials | {"expiration": 4_102_444_800_000}}
