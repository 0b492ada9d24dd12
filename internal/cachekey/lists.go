package cachekey

import "strings"

// The built-in lists. A name that ends in "*" is a prefix. Header names are canonical.
// Changing a list changes every key, since the lists decide who shares.
var (
	// hopHeaders describe the hop or the client program. A shared run sees them although
	// they are not in its key, so one that says who or where the caller is must never be here.
	hopHeaders = strings.Fields(`
		Connection Keep-Alive Proxy-Connection Te Http2-Settings Content-Length Expect Early-Data Alt-Used Priority
		Sec-Ch-Ua* Sec-Fetch-* Upgrade-Insecure-Requests

		Via Cdn-Loop X-Forwarded-Server X-Request-Start X-Queue-Start Connect-Time Total-Route-Time X-Timer X-Varnish
		Fastly-Ff Akamai-Origin-Hop X-Azure-Requestchain X-Azure-Requestchainv2 Surrogate-Capability
		X-Envoy-Attempt-Count X-Envoy-Expected-Rq-Timeout-Ms X-Envoy-Is-Timeout-Retry X-Envoy-Decorator-Operation
		L5d-Dst-Canonical X-Kong-Proxy-Latency X-Appengine-Api-Ticket

		X-B3-Sampled X-B3-Flags X-Datadog-Sampling-Priority X-Datadog-Origin X-Instana-L Request-Context`)

	// idHeaders are hop headers that name one request or trace. A response that repeats one varies by it.
	idHeaders = strings.Fields(`
		X-Request-Id Request-Id X-Correlation-Id Correlation-Id X-Trace-Id X-Span-Id X-Client-Trace-Id X-Client-Request-Id
		X-Ms-Client-Request-Id X-Amzn-Trace-Id X-Amzn-Requestid X-Amz-Cf-Id X-Cloud-Trace-Context Cf-Ray X-Azure-Ref
		X-Appgw-Trace-Id X-Arr-Log-Id X-Appengine-Request-Log-Id Function-Execution-Id Fly-Request-Id X-Vercel-Id
		X-Nf-Request-Id Rndr-Id X-Kong-Request-Id X-Railway-Request-Id X-Vcap-Request-Id X-Github-Request-Id X-Unique-Id
		X-Akamai-Request-Id X-Turbo-Request-Id Postman-Token

		Traceparent Tracestate Fly-Traceparent Fly-Tracestate B3 X-B3-* Uber-Trace-Id Ot-Tracer-* X-Ot-Span-Context
		Grpc-Trace-Bin Sentry-Trace X-Datadog-Trace-Id X-Datadog-Parent-Id X-Datadog-Tags Newrelic X-Newrelic-Transaction
		Elastic-Apm-Traceparent X-Dynatrace X-Instana-T X-Instana-S Sw8 X-Honeycomb-Trace`)

	// addressHeaders hold the caller's address.
	addressHeaders = strings.Fields(`
		X-Forwarded-For X-Original-Forwarded-For X-Real-Ip X-Client-Ip Client-Ip X-Cluster-Client-Ip True-Client-Ip
		Cf-Connecting-Ip Cf-Connecting-Ipv6 Cf-Pseudo-Ipv4 Fastly-Client-Ip Fastly-Temp-Xff Fly-Client-Ip Do-Connecting-Ip
		Cloudfront-Viewer-Address X-Azure-Clientip X-Azure-Socketip X-Appengine-User-Ip X-Envoy-External-Address
		X-Vercel-Forwarded-For X-Vercel-Proxied-For X-Nf-Client-Connection-Ip Incap-Client-Ip`)

	// hiddenHeaders differ for each request. They can carry a user or a tenant, or are meant for one client's run alone.
	hiddenHeaders = strings.Fields(`
		Baggage Correlation-Context Uberctx-* Ot-Baggage-* If-Range Connect-Timeout-Ms Grpc-Timeout
		X-Client-Port X-Vercel-Proxy-Signature X-Vercel-Proxy-Signature-Ts`)

	// credentialHeaders identify a caller, besides Authorization and Cookie. The second
	// group is what authenticating proxies put in place of the credentials that they checked.
	credentialHeaders = strings.Fields(`
		Proxy-Authorization Authentication Api-Key Apikey X-Api-Key X-Apikey X-Api-Token Api-Token X-Api-Secret
		X-Auth-Token Auth-Token X-Auth-Key X-Authorization X-Access-Token Access-Token X-Token Token Private-Token
		X-Session-Token X-Session-Id X-Client-Secret X-Amz-Security-Token X-Goog-Api-Key X-Functions-Key
		Ocp-Apim-Subscription-Key X-Vault-Token

		Remote-User X-Remote-User X-Forwarded-User X-Forwarded-Email X-Forwarded-Access-Token X-Auth-Request-User X-Auth-Request-Email
		X-Amzn-Oidc-Identity X-Amzn-Oidc-Data X-Amzn-Oidc-Accesstoken X-Goog-Iap-Jwt-Assertion Cf-Access-Jwt-Assertion`)

	// certificateHeaders hand on a client certificate. That is often a proxy's own, and so the same on
	// every request. It is in the key, where a credential would make every request bypass the cache.
	certificateHeaders = strings.Fields(`Client-Cert X-Client-Cert X-Forwarded-Client-Cert X-Ssl-Client-Cert Ssl-Client-Cert X-Arr-Clientcert`)

	// credentialParameters identify a caller in a query. They are spelt as [appendFolded] leaves them.
	credentialParameters = strings.Fields(`
		accesstoken apikey apitoken apisecret authtoken authkey accesskey appkey token idtoken refreshtoken privatetoken
		sessiontoken oauthtoken bearer bearertoken jwt auth authorization xapikey subscriptionkey sessionid jsessionid
		phpsessid password passwd secret clientsecret signature sig oauthsignature xamzsignature xamzsecuritytoken xgoogsignature`)

	// probes begin the User-Agent of health checks and scrapers, which must see the present state.
	probes = []string{
		"kube-probe/", "ELB-HealthChecker/", "GoogleHC/", "Prometheus/", "Envoy/HC", "Consul Health Check", "Edge Health Probe",
		"Amazon-Route53-Health-Check-Service", "GoogleStackdriverMonitoring", "Blackbox Exporter/", "Blackbox-Exporter/", "vm_promscrape",
	}

	// usualHeaders are keyed as unknown ones are, but most requests have them.
	usualHeaders = strings.Fields(`Accept Accept-Language Origin`)

	// targetHeaders are how a proxy says what was really asked for. They are in every key, or
	// a handler that heeds one, and does not say so in Vary, could be made to poison an entry.
	targetHeaders = strings.Fields(`
		X-Forwarded-Proto X-Forwarded-Host X-Forwarded-Port X-Forwarded-Prefix X-Forwarded-Scheme X-Forwarded-Ssl
		X-Http-Method-Override`)

	// urlHeaders are targetHeaders that repeat the query.
	urlHeaders = strings.Fields(`X-Original-Url X-Rewrite-Url X-Original-Uri X-Forwarded-Uri X-Waws-Unencoded-Url X-Envoy-Original-Path`)

	// ignoredCookies are set by analytics, bot filters and load balancers. No prefix here is
	// short enough to take in a session cookie, such as _gateway_session or AWSELBAuthSessionCookie.
	// A name that begins with "*" is a suffix.
	ignoredCookies = strings.Fields(`
		_ga _ga_* _gid _gat _gat_* _gac_* _gcl_* _dc_gtm_* __utma __utmb __utmc __utmt __utmt_* __utmv __utmx __utmz
		__gads __gpi __eoi FPID FPAU FPLC _fbp _fbc _uetsid _uetvid _uetmsclkid _clck _clsk _ttp _tt_enable_cookie
		_pin_unauth _rdt_uuid _scid _scid_r _sctr ttcsid ttcsid_* _twpid li_fat_id _ym_uid _ym_d _ym_isad _ym_visorc _mkto_trk _dd_s _dd_s_v2 _hp2_*
		_hjid _hjSession_* _hjSessionUser_* _hjFirstSeen _hjAbsoluteSessionInProgress _hjIncludedIn* _hjTLDTest
		_pk_id* _pk_ses.* _pk_ses_* _pk_ref* ajs_anonymous_id ajs_user_id ajs_group_id amplitude_id* AMP_MKTG_*
		*_mixpanel *_posthog hubspotutk __hstc __hssc __hssrc s_cc s_fid s_sq s_vi AMCV_* AMCVS_*
		OptanonConsent OptanonAlertBoxClosed __stripe_mid __stripe_sid intercom-id-* intercom-device-id-*

		__cf_bm __cflb __cfruid _cfuvid cf_clearance ak_bmsc bm_sv bm_sz _abck incap_ses_* visid_incap_* nlbi_*

		AWSALB AWSALBCORS AWSALBTG AWSALBTGCORS AWSALBAPP-* AWSELB AWSELBCORS GCLB GCILB ARRAffinity ARRAffinitySameSite
		ApplicationGatewayAffinity ApplicationGatewayAffinityCORS ASLBSA ASLBSACORS BIGipServer* INGRESSCOOKIE
		SERVERID ROUTEID GAESA heroku-session-affinity`)
)

// TrackingParameters are the query parameters that advertising and mail tools add to links.
var TrackingParameters = strings.Fields(`
	utm_* gclid gclsrc gbraid wbraid dclid gad_source gad_campaignid srsltid _ga _gl fbclid igshid msclkid ttclid twclid
	li_fat_id yclid epik mc_cid mc_eid mkt_tok _hsenc _hsmi hsCtaTracking _kx vero_id mtm_* pk_campaign pk_kwd`)
