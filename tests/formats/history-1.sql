BEGIN TRANSACTION;
CREATE TABLE dueline_activity (
	tenant TEXT NOT NULL, 
	minute BIGINT NOT NULL, 
	measure TEXT NOT NULL, 
	amount BIGINT NOT NULL, 
	PRIMARY KEY (tenant, minute, measure)
);
INSERT INTO "dueline_activity" VALUES('',1899999960000,'added',3);
INSERT INTO "dueline_activity" VALUES('',1899999960000,'failed',2);
INSERT INTO "dueline_activity" VALUES('',1899999960000,'late<=10',4);
INSERT INTO "dueline_activity" VALUES('',1899999960000,'started',5);
INSERT INTO "dueline_activity" VALUES('',1900086360000,'added',1);
INSERT INTO "dueline_activity" VALUES('',1900086360000,'late<=10',1);
INSERT INTO "dueline_activity" VALUES('',1900086360000,'started',1);
INSERT INTO "dueline_activity" VALUES('',1900172760000,'added',1);
INSERT INTO "dueline_activity" VALUES('',1900172760000,'late<=10',1);
INSERT INTO "dueline_activity" VALUES('',1900172760000,'started',1);
INSERT INTO "dueline_activity" VALUES('',1900259160000,'added',1);
INSERT INTO "dueline_activity" VALUES('',1900259160000,'late<=10',1);
INSERT INTO "dueline_activity" VALUES('',1900259160000,'started',1);
INSERT INTO "dueline_activity" VALUES('',1900345560000,'added',1);
INSERT INTO "dueline_activity" VALUES('',1900345560000,'late<=10',1);
INSERT INTO "dueline_activity" VALUES('',1900345560000,'started',1);
INSERT INTO "dueline_activity" VALUES('',1900431960000,'added',1);
INSERT INTO "dueline_activity" VALUES('',1900431960000,'late<=10',1);
INSERT INTO "dueline_activity" VALUES('',1900431960000,'started',1);
INSERT INTO "dueline_activity" VALUES('default',1899999960000,'added',3);
INSERT INTO "dueline_activity" VALUES('default',1899999960000,'failed',2);
INSERT INTO "dueline_activity" VALUES('default',1899999960000,'late<=10',4);
INSERT INTO "dueline_activity" VALUES('default',1899999960000,'started',5);
INSERT INTO "dueline_activity" VALUES('default',1900086360000,'added',1);
INSERT INTO "dueline_activity" VALUES('default',1900086360000,'late<=10',1);
INSERT INTO "dueline_activity" VALUES('default',1900086360000,'started',1);
INSERT INTO "dueline_activity" VALUES('default',1900172760000,'added',1);
INSERT INTO "dueline_activity" VALUES('default',1900172760000,'late<=10',1);
INSERT INTO "dueline_activity" VALUES('default',1900172760000,'started',1);
INSERT INTO "dueline_activity" VALUES('default',1900259160000,'added',1);
INSERT INTO "dueline_activity" VALUES('default',1900259160000,'late<=10',1);
INSERT INTO "dueline_activity" VALUES('default',1900259160000,'started',1);
INSERT INTO "dueline_activity" VALUES('default',1900345560000,'added',1);
INSERT INTO "dueline_activity" VALUES('default',1900345560000,'late<=10',1);
INSERT INTO "dueline_activity" VALUES('default',1900345560000,'started',1);
INSERT INTO "dueline_activity" VALUES('default',1900431960000,'added',1);
INSERT INTO "dueline_activity" VALUES('default',1900431960000,'late<=10',1);
INSERT INTO "dueline_activity" VALUES('default',1900431960000,'started',1);
CREATE TABLE dueline_attempts (
	tenant TEXT NOT NULL, 
	task_id TEXT NOT NULL, 
	started_at BIGINT NOT NULL, 
	run_id TEXT NOT NULL, 
	revision BIGINT NOT NULL, 
	of_schedule BOOLEAN NOT NULL, 
	attempt BIGINT NOT NULL, 
	execute_at BIGINT NOT NULL, 
	worker TEXT, 
	state TEXT NOT NULL, 
	ended_at BIGINT, 
	result TEXT, 
	error TEXT, 
	logs TEXT, 
	PRIMARY KEY (tenant, task_id, started_at, run_id, revision)
);
INSERT INTO "dueline_attempts" VALUES('default','größe %_''"\ 🙂',1900000000000,'1ba60d33800-0-0',3,0,1,1900000000000,'w␀','released',1900000000005,NULL,NULL,NULL);
INSERT INTO "dueline_attempts" VALUES('default','größe %_''"\ 🙂',1900000000010,'1ba60d33800-0-0',6,0,1,1900000000000,'w␀','lost',1900000002000,NULL,'the lease lapsed: w␀ died, lost Kafka or ran past the timeout',NULL);
INSERT INTO "dueline_attempts" VALUES('default','größe %_''"\ 🙂',1900000002000,'1ba60d33800-0-0',9,0,2,1900000000000,'w␀','failed',1900000002005,NULL,'a zero ␀ byte','␀');
INSERT INTO "dueline_attempts" VALUES('default','größe %_''"\ 🙂',1900000003000,'1ba60d33800-0-0',13,0,1,1900000003000,'w␀','succeeded',1900000003005,'["\u0000"]',NULL,NULL);
INSERT INTO "dueline_attempts" VALUES('default','größe %_''"\ 🙂',1900000004000,'1ba60d347a0-0-11',17,0,1,1900000004000,'w␀','succeeded',1900000004005,NULL,NULL,NULL);
INSERT INTO "dueline_attempts" VALUES('default','often',1900086404000,'1ba60d347a0-0-16-1',3,1,1,1900086404000,'w␀','succeeded',1900086404005,NULL,NULL,NULL);
INSERT INTO "dueline_attempts" VALUES('default','often',1900172804000,'1ba60d347a0-0-16-2',3,1,1,1900172804000,'w␀','succeeded',1900172804005,NULL,NULL,NULL);
INSERT INTO "dueline_attempts" VALUES('default','often',1900259204000,'1ba60d347a0-0-16-3',3,1,1,1900259204000,'w␀','succeeded',1900259204005,NULL,NULL,NULL);
INSERT INTO "dueline_attempts" VALUES('default','often',1900345604000,'1ba60d347a0-0-16-4',3,1,1,1900345604000,'w␀','succeeded',1900345604005,NULL,NULL,NULL);
INSERT INTO "dueline_attempts" VALUES('default','often',1900432004000,'1ba60d347a0-0-16-5',3,1,1,1900432004000,'w␀','running',NULL,NULL,NULL,NULL);
CREATE TABLE dueline_failures (
	failed_at BIGINT NOT NULL, 
	tenant TEXT NOT NULL, 
	task_id TEXT NOT NULL, 
	run_id TEXT NOT NULL, 
	revision BIGINT NOT NULL, 
	queue TEXT NOT NULL, 
	state TEXT NOT NULL, 
	attempt BIGINT NOT NULL, 
	cause TEXT NOT NULL, 
	PRIMARY KEY (failed_at, tenant, task_id, run_id, revision)
);
INSERT INTO "dueline_failures" VALUES(1900000002000,'default','größe %_''"\ 🙂','1ba60d33800-0-0',7,'default','retry_wait',1,'the lease lapsed: w␀ died, lost Kafka or ran past the timeout');
INSERT INTO "dueline_failures" VALUES(1900000002005,'default','größe %_''"\ 🙂','1ba60d33800-0-0',10,'default','failed',2,'a zero ␀ byte');
CREATE TABLE dueline_progress (
	partition BIGINT NOT NULL, 
	"offset" BIGINT NOT NULL, 
	written_at BIGINT NOT NULL, 
	PRIMARY KEY (partition)
);
INSERT INTO "dueline_progress" VALUES(0,0,0);
CREATE TABLE dueline_rejections (
	rejected_at BIGINT NOT NULL, 
	partition BIGINT NOT NULL, 
	"offset" BIGINT NOT NULL, 
	tenant TEXT, 
	task_id TEXT, 
	code TEXT NOT NULL, 
	message TEXT NOT NULL, 
	command TEXT, 
	PRIMARY KEY (rejected_at, partition, "offset")
);
CREATE TABLE dueline_runs (
	tenant TEXT NOT NULL, 
	task_id TEXT NOT NULL, 
	execute_at BIGINT NOT NULL, 
	run_id TEXT NOT NULL, 
	revision BIGINT NOT NULL, 
	state TEXT NOT NULL, 
	updated_at BIGINT NOT NULL, 
	attempt BIGINT NOT NULL, 
	error TEXT, 
	PRIMARY KEY (tenant, task_id, execute_at, run_id)
);
INSERT INTO "dueline_runs" VALUES('default','often',1900086404000,'1ba60d347a0-0-16-1',4,'succeeded',1900086404005,1,NULL);
INSERT INTO "dueline_runs" VALUES('default','often',1900172804000,'1ba60d347a0-0-16-2',4,'succeeded',1900172804005,1,NULL);
INSERT INTO "dueline_runs" VALUES('default','often',1900259204000,'1ba60d347a0-0-16-3',4,'succeeded',1900259204005,1,NULL);
INSERT INTO "dueline_runs" VALUES('default','often',1900345604000,'1ba60d347a0-0-16-4',4,'succeeded',1900345604005,1,NULL);
INSERT INTO "dueline_runs" VALUES('default','often',1900432004000,'1ba60d347a0-0-16-5',3,'running',1900432004000,1,NULL);
CREATE TABLE dueline_source (
	namespace TEXT NOT NULL, 
	reading TEXT NOT NULL, 
	PRIMARY KEY (namespace)
);
INSERT INTO "dueline_source" VALUES('dueline','e5b1f060a014');
CREATE TABLE dueline_tasks (
	tenant TEXT NOT NULL, 
	task_id TEXT NOT NULL, 
	run_id TEXT NOT NULL, 
	created_at BIGINT NOT NULL, 
	revision BIGINT NOT NULL, 
	state TEXT NOT NULL, 
	queue TEXT NOT NULL, 
	priority BIGINT NOT NULL, 
	execute_at BIGINT NOT NULL, 
	updated_at BIGINT NOT NULL, 
	ended_at BIGINT, 
	attempt BIGINT NOT NULL, 
	result TEXT, 
	defined_revision BIGINT NOT NULL, 
	handler TEXT, 
	kind TEXT, 
	definition TEXT, 
	payload TEXT, 
	error_revision BIGINT NOT NULL, 
	last_error TEXT, 
	PRIMARY KEY (tenant, task_id, run_id)
);
INSERT INTO "dueline_tasks" VALUES('default','größe %_''"\ 🙂','1ba60d33800-0-0',1900000000000,14,'succeeded','default',0,1900000003000,1900000003005,1900000003005,1,'["\u0000"]',1,'work',NULL,'{"target":{"type": "handler", "name": "work"},"retry":{"max_attempts": 2, "initial_ms": 0},"lease_ms":1000}','{"cents": 1}',10,'a zero ␀ byte');
INSERT INTO "dueline_tasks" VALUES('default','größe %_''"\ 🙂','1ba60d347a0-0-11',1900000004000,18,'succeeded','default',0,1900000004000,1900000004005,1900000004005,1,NULL,15,'work',NULL,'{"target":{"type": "handler", "name": "work"},"retry":{},"lease_ms":1000}','"again"',0,NULL);
INSERT INTO "dueline_tasks" VALUES('default','often','1ba60d347a0-0-16',1900000004000,2,'pending','default',0,1900454400000,1900432004000,NULL,0,NULL,2,'work','schedule','{"target":{"type": "handler", "name": "work"},"retry":{},"lease_ms":1000,"cron":"@daily","timezone":"UTC","overlap":"skip","misfire":"run_once"}','2',0,NULL);
CREATE TABLE dueline_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT dueline_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "dueline_version" VALUES('1');
CREATE INDEX dueline_tasks_by_state ON dueline_tasks (state, tenant, task_id, run_id);
CREATE INDEX dueline_tasks_by_queue ON dueline_tasks (queue, tenant, task_id, run_id);
CREATE INDEX dueline_tasks_by_handler ON dueline_tasks (handler, tenant, task_id, run_id) WHERE handler IS NOT NULL;
CREATE INDEX dueline_tasks_by_ended_at ON dueline_tasks (ended_at) WHERE ended_at IS NOT NULL;
CREATE INDEX dueline_tasks_by_kind ON dueline_tasks (kind, tenant, task_id, run_id) WHERE kind IS NOT NULL;
CREATE INDEX dueline_tasks_by_time ON dueline_tasks (execute_at, tenant, ended_at, kind) WHERE ended_at IS NULL AND kind IS NULL;
CREATE INDEX dueline_failures_by_tenant ON dueline_failures (tenant, failed_at, task_id, run_id, revision);
CREATE INDEX dueline_activity_by_age ON dueline_activity (minute);
CREATE INDEX dueline_runs_by_age ON dueline_runs (updated_at);
CREATE INDEX dueline_attempts_by_age ON dueline_attempts (started_at);
CREATE INDEX dueline_rejections_by_tenant ON dueline_rejections (tenant, rejected_at, partition, "offset");
CREATE INDEX dueline_rejections_by_task ON dueline_rejections (task_id, tenant, rejected_at, partition, "offset");
COMMIT;
