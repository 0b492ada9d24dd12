package cachekey

import "strings"

// The built-in lists. A name that ends in "*" is a prefix. Header names are canonical.
// Changing a list changes every key, since the lists decide who shares.
var (
	// hopHeaders describe the hop or the client program. A shared run sees them although
	// they are not in its key, so one that says who or where the caller is must never be here.
	hopHeaders = strings.Fields(`
		Connection Keep-Alive Proxy-Connection Te Http2-Settings Content-Length Expect Early-Data Alt-Used Priority
		User-Agent Sec-Ch-Ua* Sec-Fetch-* Upgrade-Insecure-Requests Referer

		X-Forwarded-For X-Original-Forwarded-For X-Real-Ip X-Client-Ip X-Client-Port X-Cluster-Client-Ip True-Client-Ip
		Cf-Connecting-Ip Cf-Connecting-Ipv6 Cf-Pseudo-Ipv4 Fastly-Client-Ip Fly-Client-Ip Do-Connecting-Ip
		Cloudfront-Viewer-Address X-Azure-Clientip X-Azure-Socketip X-Appengine-User-Ip X-Envoy-External-Address
		X-Vercel-Forwarded-For X-Vercel-Proxied-For X-Nf-Client-Connection-Ip

		X-Request-Id Request-Id X-Correlation-Id Correlation-Id X-Trace-Id X-Span-Id X-Client-Trace-Id X-Client-Request-Id
		X-Ms-Client-Request-Id X-Amzn-Trace-Id X-Amzn-Requestid X-Amz-Cf-Id X-Cloud-Trace-Context Cf-Ray X-Azure-Ref
		X-Appgw-Trace-Id X-Arr-Log-Id X-Appengine-Request-Log-Id Fly-Request-Id X-Vercel-Id X-Nf-Request-Id Rndr-Id
		X-Kong-Request-Id X-Railway-Request-Id X-Vcap-Request-Id X-Github-Request-Id X-Unique-Id X-Akamai-Request-Id
		Traceparent Tracestate B3 X-B3-* Uber-Trace-Id Ot-Tracer-* X-Ot-Span-Context Grpc-Trace-Bin Sentry-Trace
		X-Datadog-Trace-Id X-Datadog-Parent-Id X-Datadog-Sampling-Priority X-Datadog-Origin X-Datadog-Tags
		Newrelic X-Newrelic-Transaction Elastic-Apm-Traceparent X-Dynatrace X-Instana-T X-Instana-S X-Instana-L Sw8
		X-Honeycomb-Trace Request-Context

		Via Cdn-Loop X-Forwarded-Server X-Request-Start X-Queue-Start Connect-Time Total-Route-Time X-Timer X-Varnish
		Fastly-Ff Akamai-Origin-Hop X-Azure-Requestchain X-Azure-Requestchainv2 Fly-Region Surrogate-Capability
		X-Envoy-Attempt-Count X-Envoy-Expected-Rq-Timeout-Ms X-Envoy-Is-Timeout-Retry X-Envoy-Decorator-Operation
		L5d-Dst-Canonical X-Kong-Proxy-Latency`)

	// hiddenHeaders differ for each request, but can also carry a user or a tenant.
	hiddenHeaders = strings.Fields(`Baggage Correlation-Context Uberctx-* Ot-Baggage-* If-Range`)

	// credentialHeaders identify a caller, besides Authorization and Cookie. The second
	// group is what authenticating proxies put in place of the credentials that they checked.
	credentialHeaders = strings.Fields(`
		Proxy-Authorization Authentication Api-Key Apikey X-Api-Key X-Apikey X-Api-Token Api-Token X-Api-Secret
		X-Auth-Token Auth-Token X-Auth-Key X-Authorization X-Access-Token Access-Token X-Token Token Private-Token
		X-Session-Token X-Session-Id X-Client-Secret X-Amz-Security-Token X-Goog-Api-Key X-Functions-Key
		Ocp-Apim-Subscription-Key X-Vault-Token

		Client-Cert X-Client-Cert X-Forwarded-Client-Cert X-Ssl-Client-Cert Ssl-Client-Cert Remote-User X-Remote-User
		X-Forwarded-User X-Forwarded-Email X-Forwarded-Access-Token X-Auth-Request-User X-Auth-Request-Email
		X-Amzn-Oidc-Identity X-Amzn-Oidc-Data X-Amzn-Oidc-Accesstoken X-Goog-Iap-Jwt-Assertion Cf-Access-Jwt-Assertion`)

	// usualHeaders are keyed as unknown ones are, but most requests have them.
	usualHeaders = strings.Fields(`Accept Accept-Language Origin`)

	// targetHeaders are how a proxy says what was really asked for. They are in every key, or
	// a handler that heeds one, and does not say so in Vary, could be made to poison an entry.
	targetHeaders = strings.Fields(`
		X-Forwarded-Proto X-Forwarded-Host X-Forwarded-Port X-Forwarded-Prefix X-Forwarded-Scheme X-Forwarded-Ssl
		X-Original-Url X-Rewrite-Url X-Http-Method-Override`)

	// ignoredCookies are set by analytics, bot filters and load balancers. No prefix here is
	// short enough to take in a session cookie, such as _gateway_session or AWSELBAuthSessionCookie.
	// A name that begins with "*" is a suffix.
	ignoredCookies = strings.Fields(`
		_ga _ga_* _gid _gat _gat_* _gac_* _gcl_* _dc_gtm_* __utma __utmb __utmc __utmt __utmt_* __utmv __utmx __utmz
		__gads __gpi __eoi FPID FPAU FPLC _fbp _fbc _uetsid _uetvid _uetmsclkid _clck _clsk _ttp _tt_enable_cookie
		_pin_unauth _rdt_uuid _scid _twpid li_fat_id _ym_uid _ym_d _ym_isad _ym_visorc _mkto_trk _dd_s _hp2_*
		_hjid _hjSession_* _hjSessionUser_* _hjFirstSeen _hjAbsoluteSessionInProgress _hjIncludedIn* _hjTLDTest
		_pk_id* _pk_ses.* _pk_ses_* _pk_ref* ajs_anonymous_id ajs_user_id ajs_group_id amplitude_id* AMP_MKTG_*
		*_mixpanel *_posthog hubspotutk __hstc __hssc __hssrc s_cc s_fid s_sq s_vi AMCV_* AMCVS_*
		OptanonConsent OptanonAlertBoxClosed __stripe_mid __stripe_sid intercom-id-* intercom-device-id-*

		__cf_bm __cflb __cfruid _cfuvid cf_clearance ak_bmsc bm_sv bm_sz _abck incap_ses_* visid_incap_* nlbi_*

		AWSALB AWSALBCORS AWSALBTG AWSALBTGCORS AWSALBAPP-* AWSELB AWSELBCORS GCLB GCILB ARRAffinity ARRAffinitySameSite
		ApplicationGatewayAffinity ApplicationGatewayAffinityCORS ASLBSA ASLBSACORS BIGipServer* INGRESSCOOKIE
		SERVERID ROUTEID heroku-session-affinity`)
)

// TrackingParameters are the query parameters that advertising and mail tools add to links.
var TrackingParameters = strings.Fields(`
	utm_* gclid gclsrc gbraid wbraid dclid gad_source gad_campaignid srsltid _ga _gl fbclid igshid msclkid ttclid twclid
	li_fat_id yclid epik mc_cid mc_eid mkt_tok _hsenc _hsmi hsCtaTracking _kx vero_id mtm_* pk_campaign pk_kwd`)
