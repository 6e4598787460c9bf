-- A journal as the first release stores it. Every later release must open it: never regenerate this file.
BEGIN TRANSACTION;
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL,
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('0001');
CREATE TABLE events (
	run BIGINT NOT NULL,
	seq BIGINT NOT NULL,
	time BIGINT NOT NULL,
	writer TEXT,
	at FLOAT,
	hash TEXT NOT NULL,
	fact TEXT NOT NULL,
	content TEXT,
	PRIMARY KEY (run, seq)
);
INSERT INTO "events" VALUES(1,1,1894797000000000,NULL,NULL,'415322d871768d22a3b7fd51660d6e99b90064146a792e7d311aed7453f941e1','{"policy":{"limits":{},"models":{"m":{"maxOutputTokens":4096}},"tools":{"book":{"definition":"cc56a802d7e67dce53d607952b63e206","effect":"Write","needsApproval":true}}},"type":"Resolved"}','{"plan":{"policy":{"limits":{"maxSteps":25,"wallBudgetSeconds":600,"maxToolCalls":100,"maxTokens":1000000,"maxRepeats":2,"maxCorrections":2,"maxConsecutiveFailures":5,"maxRestarts":3,"approvalTimeoutSeconds":86400,"startTimeoutSeconds":300},"models":{"m":{"maxOutputTokens":4096}},"tools":{"book":{"effect":"Write","needsApproval":true,"stopOnTimeout":true,"definition":"cc56a802d7e67dce53d607952b63e206"}},"onLimit":"Stop"},"task":"Book a room.","models":[{"name":"m","baseURL":"http://model.test/v1","maxOutputTokens":4096,"timeoutSeconds":120,"maxRetries":3,"parameters":{},"listed":false}],"tools":[{"name":"book","field":"spec.tools[0]","http":{"method":"POST","url":"http://rooms.test/bookings","headers":[]},"timeoutSeconds":30,"maxResultBytes":32768,"sensitiveFields":[]}],"servers":{},"agentEnv":[]}}');
INSERT INTO "events" VALUES(1,2,1894797000000000,NULL,NULL,'6f48bd663383e3c5d1d386fe243ce14e642266f42c0faa97a10cd944beb95e83','{"attempt":1,"pod":"pod-1","type":"Admitted"}',NULL);
INSERT INTO "events" VALUES(1,3,1894797000000000,'pod-1',0.0,'ac2cab32ffa75307a03254378d69e17c9afe385af0c10b8c95f4c641f39036fd','{"type":"Started"}',NULL);
INSERT INTO "events" VALUES(1,4,1894797000000000,'pod-1',NULL,'dbb77aa3ad37957f38200a2f75876c7cf46736a95c5f9c57026d5ecb57b59457','{"cap":40,"cost":"0.10","model":"m","prompt":60,"request":1,"size":9,"type":"Requested"}',NULL);
INSERT INTO "events" VALUES(1,5,1894797000000000,'pod-1',NULL,'85d092c2b6d0da72866b04ecc573ca78ba458b60658c8363ddb3a1217b681936','{"charge":{"cost":"0.03","inputTokens":20,"outputTokens":10},"proposals":[{"call":1,"digest":"d1","tool":"book"}],"request":1,"type":"Replied"}',NULL);
INSERT INTO "events" VALUES(1,6,1894797000000000,'pod-1',NULL,'6428220d33290e0d539e9d88d43b4d30afe372e2515e41d03268aad252e7897b','{"call":1,"digest":"sha256:1","expiry":"2030-01-16T13:30:00Z","tool":"book","type":"Asked"}','{"arguments":"{}"}');
INSERT INTO "events" VALUES(1,7,1894797000000000,'pod-1',NULL,'f5b1b79b9b8502099028d9b4ecbd1050eea0fc31854b8e14743e43ee4809fc40','{"attempt":1,"cause":"Approval","type":"Released"}',NULL);
INSERT INTO "events" VALUES(1,8,1894797000000000,NULL,NULL,'653300788378f74ef205d952c20064794176b0a398461345663323bb6820dbb5','{"by":"alice","decision":"Deny","digest":"sha256:1","time":"2030-01-16T12:30:00Z","type":"Decided"}',NULL);
INSERT INTO "events" VALUES(1,9,1894797000000000,NULL,NULL,'f2776eb812e05934d7d6419d531b43ee58429ab8ad0f1616acb3d320dffd64a7','{"by":"alice","stop":{"reason":"ApprovalDenied","target":"book"},"type":"Ended"}','{"message":"alice denied the call to book."}');
INSERT INTO "events" VALUES(2,1,1894797000000000,NULL,NULL,'415322d871768d22a3b7fd51660d6e99b90064146a792e7d311aed7453f941e1','{"policy":{"limits":{},"models":{"m":{"maxOutputTokens":4096}},"tools":{"book":{"definition":"cc56a802d7e67dce53d607952b63e206","effect":"Write","needsApproval":true}}},"type":"Resolved"}','{"plan":{"policy":{"limits":{"maxSteps":25,"wallBudgetSeconds":600,"maxToolCalls":100,"maxTokens":1000000,"maxRepeats":2,"maxCorrections":2,"maxConsecutiveFailures":5,"maxRestarts":3,"approvalTimeoutSeconds":86400,"startTimeoutSeconds":300},"models":{"m":{"maxOutputTokens":4096}},"tools":{"book":{"effect":"Write","needsApproval":true,"stopOnTimeout":true,"definition":"cc56a802d7e67dce53d607952b63e206"}},"onLimit":"Stop"},"task":"Call 555-0199.","models":[{"name":"m","baseURL":"http://model.test/v1","maxOutputTokens":4096,"timeoutSeconds":120,"maxRetries":3,"parameters":{},"listed":false}],"tools":[{"name":"book","field":"spec.tools[0]","http":{"method":"POST","url":"http://rooms.test/bookings","headers":[]},"timeoutSeconds":30,"maxResultBytes":32768,"sensitiveFields":[]}],"servers":{},"agentEnv":[]}}');
INSERT INTO "events" VALUES(2,2,1894797000000000,NULL,NULL,'6f48bd663383e3c5d1d386fe243ce14e642266f42c0faa97a10cd944beb95e83','{"attempt":1,"pod":"pod-1","type":"Admitted"}',NULL);
INSERT INTO "events" VALUES(2,3,1894797000000000,'pod-1',0.0,'ac2cab32ffa75307a03254378d69e17c9afe385af0c10b8c95f4c641f39036fd','{"type":"Started"}',NULL);
INSERT INTO "events" VALUES(2,4,1894797000000000,'pod-1',NULL,'dbb77aa3ad37957f38200a2f75876c7cf46736a95c5f9c57026d5ecb57b59457','{"cap":40,"cost":"0.10","model":"m","prompt":60,"request":1,"size":9,"type":"Requested"}',NULL);
INSERT INTO "events" VALUES(2,5,1894797000000000,'pod-1',NULL,'73b07a3dcc26b5983b0a86094cdc47ca6344d4f3e74f26896b0ebcedf76af24d','{"charge":{"cost":"0.03","inputTokens":20,"outputTokens":10},"proposals":[{"call":1,"digest":"d1","tool":"book"},{"call":2,"digest":"d2","tool":"book"}],"request":1,"type":"Replied"}',NULL);
INSERT INTO "events" VALUES(2,6,1894797000000000,'pod-1',NULL,'50143c78a094b2af7b26e90545a0034e7530630dfd342d2d2169f05031a870a9','{"call":1,"type":"Dispatched"}',NULL);
INSERT INTO "events" VALUES(2,7,1894797000000000,'pod-1',NULL,'ad3b29826ffccca770189f6a26e6f24133f3b6d0837b944ce00e9d2251c391c7','{"cap":40,"cost":"0.10","model":"m","prompt":60,"request":2,"size":9,"type":"Requested"}',NULL);
CREATE TABLE heads (
	run INTEGER NOT NULL,
	seq BIGINT NOT NULL,
	updated BIGINT NOT NULL,
	hiding BOOLEAN NOT NULL,
	head TEXT NOT NULL,
	PRIMARY KEY (run)
);
INSERT INTO "heads" VALUES(1,9,1894797000000000,0,'{"progress":{"attempt":1,"started":true,"released":{"type":"Released","attempt":1,"cause":"Approval"},"restarts":0,"ended":{"type":"Ended","stop":{"reason":"ApprovalDenied","target":"book"},"by":"alice"},"steps":1,"model_requests":1,"tool_calls":0,"input_tokens":20,"output_tokens":10,"cost":"0.03","estimated":false,"active_seconds":0.0,"reserved":{}},"tools":["book"],"pending":{},"in_flight":[],"models":{"m":{"runs":0,"steps":1,"model_requests":1,"tool_calls":0,"input_tokens":20,"output_tokens":10,"cost":"0.03"}},"last_pod":"pod-1","hash":"f2776eb812e05934d7d6419d531b43ee58429ab8ad0f1616acb3d320dffd64a7","size":3022,"answered":["pod-1","p",1,290907264,5,"Yield"],"authority_seq":9,"times":{"Admitted":"2030-01-16T12:30:00Z","Started":"2030-01-16T12:30:00Z","Asked":"2030-01-16T12:30:00Z","Released":"2030-01-16T12:30:00Z","Decided":"2030-01-16T12:30:00Z","Ended":"2030-01-16T12:30:00Z"},"reserved_at":{}}');
INSERT INTO "heads" VALUES(2,7,1894797000000000,1,'{"progress":{"attempt":1,"pod":"pod-1","started":true,"restarts":0,"steps":1,"model_requests":2,"tool_calls":1,"input_tokens":20,"output_tokens":10,"cost":"0.03","estimated":false,"active_seconds":0.0,"reserved":{"2":{"type":"Requested","request":2,"model":"m","size":9,"prompt":60,"cap":40,"cost":"0.10"}}},"tools":["book"],"pending":{"2":"book"},"in_flight":[1],"models":{"m":{"runs":0,"steps":1,"model_requests":2,"tool_calls":0,"input_tokens":20,"output_tokens":10,"cost":"0.03"}},"last_pod":"pod-1","hash":"ad3b29826ffccca770189f6a26e6f24133f3b6d0837b944ce00e9d2251c391c7","size":2507,"answered":["pod-1","p",1,2998025666,5,"Go"],"authority_seq":2,"times":{"Admitted":"2030-01-16T12:30:00Z","Started":"2030-01-16T12:30:00Z"},"reserved_at":{"2":1894797000000000}}');
CREATE TABLE hidden (
	run BIGINT NOT NULL,
	seq BIGINT NOT NULL,
	texts TEXT NOT NULL,
	PRIMARY KEY (run, seq)
);
INSERT INTO "hidden" VALUES(2,7,'["555-0199"]');
CREATE TABLE ledgers (
	queue TEXT NOT NULL,
	ledger TEXT NOT NULL,
	PRIMARY KEY (queue)
);
INSERT INTO "ledgers" VALUES('q','{"budget":{"period":"Month","maxTokens":1000},"windows":{"Hour":{"start":1894795200000000,"tokens":160,"cost":"0.16"},"Day":{"start":1894752000000000,"tokens":160,"cost":"0.16"},"Week":{"start":1894579200000000,"tokens":160,"cost":"0.16"},"Month":{"start":1893456000000000,"tokens":160,"cost":"0.16"}},"counts":{"terminations":{"ApprovalDenied":1},"refusals":{},"releases":{"Approval":1},"decisions":{"Deny":1},"tool_calls":{},"requests":{"m":{"200":2}},"models":{"m":{"runs":0,"steps":2,"model_requests":3,"tool_calls":0,"input_tokens":40,"output_tokens":20,"cost":"0.06"}},"wait_seconds":{"counts":{"0.1":2},"sum":0.0},"active_seconds":{"counts":{"0.1":1},"sum":0.0},"steps":{"counts":{"1":1},"sum":1.0}}}');
CREATE TABLE runs (
	id INTEGER NOT NULL,
	uid TEXT NOT NULL,
	name TEXT NOT NULL,
	namespace TEXT NOT NULL,
	namespace_uid TEXT NOT NULL,
	queue TEXT NOT NULL,
	labels TEXT NOT NULL,
	created BIGINT NOT NULL,
	ended BIGINT,
	reason TEXT,
	digest_key TEXT,
	policy TEXT,
	notice TEXT,
	PRIMARY KEY (id)
);
INSERT INTO "runs" VALUES(1,'denied','denied','a','uid-a','q','{}',1894797000000000,1894797000000000,'ApprovalDenied',NULL,'{"limits":{"maxSteps":25,"wallBudgetSeconds":600,"maxToolCalls":100,"maxTokens":1000000,"maxRepeats":2,"maxCorrections":2,"maxConsecutiveFailures":5,"maxRestarts":3,"approvalTimeoutSeconds":86400,"startTimeoutSeconds":300},"models":{"m":{"maxOutputTokens":4096}},"tools":{"book":{"effect":"Write","needsApproval":true,"stopOnTimeout":true,"definition":"cc56a802d7e67dce53d607952b63e206"}},"onLimit":"Stop"}','{"fact":{"type":"Ended","stop":{"reason":"ApprovalDenied","target":"book"},"by":"alice"},"content":{"message":"alice denied the call to book."},"seq":9,"time":"2030-01-16T12:30:00Z","hash":"f2776eb812e05934d7d6419d531b43ee58429ab8ad0f1616acb3d320dffd64a7"}');
INSERT INTO "runs" VALUES(2,'live','live','a','uid-a','q','{}',1894797000000000,NULL,NULL,'0000000000000000000000000000000000000000000000000000000000000000','{"limits":{"maxSteps":25,"wallBudgetSeconds":600,"maxToolCalls":100,"maxTokens":1000000,"maxRepeats":2,"maxCorrections":2,"maxConsecutiveFailures":5,"maxRestarts":3,"approvalTimeoutSeconds":86400,"startTimeoutSeconds":300},"models":{"m":{"maxOutputTokens":4096}},"tools":{"book":{"effect":"Write","needsApproval":true,"stopOnTimeout":true,"definition":"cc56a802d7e67dce53d607952b63e206"}},"onLimit":"Stop"}',NULL);
CREATE TABLE usage (
	namespace_uid TEXT NOT NULL,
	hour BIGINT NOT NULL,
	namespace TEXT NOT NULL,
	queue TEXT NOT NULL,
	model TEXT NOT NULL,
	reason TEXT NOT NULL,
	totals TEXT NOT NULL,
	PRIMARY KEY (namespace_uid, hour, namespace, queue, model, reason)
);
INSERT INTO "usage" VALUES('uid-a',1894795200000000,'a','q','m','ApprovalDenied','{"runs":1,"steps":1,"model_requests":1,"tool_calls":0,"input_tokens":20,"output_tokens":10,"cost":"0.03"}');
CREATE UNIQUE INDEX runs_by_uid ON runs (uid);
CREATE INDEX runs_by_namespace ON runs (namespace_uid, id);
CREATE INDEX runs_by_name ON runs (namespace_uid, name);
CREATE INDEX runs_by_ending ON runs (ended);
COMMIT;
