"""SQS, CloudWatch, the metadata and STS. moto takes any signature."""

import collections
import io
import json
import sys
import time
import zipfile

from account import REGION, Account
from rig import lines


class Moto(Account):
    @classmethod
    def setUpClass(cls):
        cls.serve(
            lambda port: [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)],
            MOTO_EC2_LOAD_DEFAULT_AMIS="false",
        )

    def test_notifications_by_every_route_through_kills(self):
        s3, sqs, sns, events = map(self.client, ["s3", "sqs", "sns", "events"])
        url = sqs.create_queue(QueueName="new")["QueueUrl"]

        def attributes():
            return sqs.get_queue_attributes(QueueUrl=url, AttributeNames=["All"])["Attributes"]

        arn, topic = attributes()["QueueArn"], sns.create_topic(Name="new")["TopicArn"]
        sns.subscribe(TopicArn=topic, Protocol="sqs", Endpoint=arn)
        events.put_rule(Name="new", EventPattern='{"source":["aws.s3"]}')
        events.put_targets(Rule="new", Targets=[{"Id": "queue", "Arn": arn}])
        created, expected = {"Events": ["s3:ObjectCreated:*"]}, []
        for bucket, route in [
            ("direct", {"QueueConfigurations": [{"QueueArn": arn} | created]}),
            ("topic", {"TopicConfigurations": [{"TopicArn": topic} | created]}),
            ("bridge", {"EventBridgeConfiguration": {}}),
        ]:
            s3.create_bucket(Bucket=bucket)
            self.addCleanup(s3.delete_bucket, Bucket=bucket)
            s3.put_bucket_notification_configuration(Bucket=bucket, NotificationConfiguration=route)
            texts = lines(bucket, 0, 50_000)
            for _ in range(2):
                s3.put_object(Bucket=bucket, Key="a b+c.log", Body="\n".join(texts).encode())
            self.addCleanup(s3.delete_object, Bucket=bucket, Key="a b+c.log")
            expected += texts

        self.configure("aws_s3", {"limit": 10_000}, queue=url, visibility_timeout="1s")
        self.kill_in_mid_run(len(expected), times=2)
        self.eventually(lambda: attributes()["ApproximateNumberOfMessagesNotVisible"] == "0")
        self.configure("aws_s3", queue=url)
        self.ingest()
        self.holds(expected)
        left = [attributes()[f"ApproximateNumberOfMessages{which}"] for which in ["", "NotVisible"]]
        self.assertEqual(left, ["0", "0"])

    def test_logs_through_a_kill_and_a_late_event_under_a_role(self):
        logs, now_ms = self.client("logs"), int(time.time() * 1000)
        logs.create_log_group(logGroupName="/app/web")
        logs.create_log_stream(logGroupName="/app/web", logStreamName="one")

        def put(age_s, texts):
            events = [{"timestamp": now_ms - age_s * 1000, "message": text + "\n"} for text in texts]
            logs.put_log_events(logGroupName="/app/web", logStreamName="one", logEvents=events)

        expected = lines("web", 0, 12_000)
        put(2400, expected[:6000])
        put(120, expected[6000:])
        settings = {"groups": "/app/*", "role_arn": "arn:aws:iam::123456789012:role/reader"}
        self.configure("aws_cloudwatch_logs", {"limit": 1000}, **settings)
        self.kill_in_mid_run(len(expected), times=1)
        self.configure("aws_cloudwatch_logs", **settings)
        self.ingest()
        put(300, ["late"])
        self.ingest()
        self.holds([*expected, "late"])
        self.assertEqual(self.events()[-1]["fields"], {"log_stream": "one"})

        self.configure("aws_cloudwatch_logs", sweep_every="0s", **settings)
        put(5 * 3600, ["out of order"])
        logs.create_log_stream(logGroupName="/app/web", logStreamName="upload")
        old = [{"timestamp": now_ms - 3 * 86_400_000, "message": "from an old file"}]
        logs.put_log_events(logGroupName="/app/web", logStreamName="upload", logEvents=old)
        for _ in range(2):
            self.ingest()
            self.holds([*expected, "late", "out of order", "from an old file"])

    def test_metrics_and_a_late_point(self):
        cloudwatch, minute = self.client("cloudwatch"), int(time.time()) // 60 * 60

        def put(host, age_s, value):
            point = {"MetricName": "Load", "Timestamp": minute - age_s, "Value": value}
            point["Dimensions"] = [{"Name": "Host", "Value": host}]
            cloudwatch.put_metric_data(Namespace="App", MetricData=[point])

        put("a", 900, 1)
        put("a", 890, 2)
        put("a", 840, 4)
        self.configure("aws_cloudwatch_metrics", namespaces="App", statistics=["sum", "count"], period="1m")
        self.ingest()
        put("b", 900, 8)
        self.ingest()
        points = [json.loads(event["message"]) for event in self.events()]
        found = sorted((it["dimensions"]["Host"], it["statistic"], it["value"]) for it in points)
        expected = [("a", "count", 1), ("a", "count", 2), ("a", "sum", 3), ("a", "sum", 4)]
        self.assertEqual(found, [*expected, ("b", "count", 1), ("b", "sum", 8)])

    def test_every_kind_of_resource(self):
        ec2, iam, zone = self.client("ec2"), self.client("iam"), REGION + "a"
        image = ec2.register_image(Name="base")["ImageId"]
        tags = [{"ResourceType": "instance", "Tags": [{"Key": "team", "Value": "a & b"}]}]
        ec2.run_instances(ImageId=image, MinCount=2, MaxCount=2, TagSpecifications=tags)
        ec2.create_snapshot(VolumeId=ec2.create_volume(AvailabilityZone=zone, Size=1)["VolumeId"])
        ec2.allocate_address()
        ec2.create_key_pair(KeyName="deploy")
        subnets = [subnet["SubnetId"] for subnet in ec2.describe_subnets()["Subnets"][:2]]
        self.client("elbv2").create_load_balancer(Name="new", Subnets=subnets)
        listener = {"Protocol": "http", "LoadBalancerPort": 80, "InstancePort": 80}
        self.client("elb").create_load_balancer(LoadBalancerName="old", Listeners=[listener], Subnets=subnets)
        database = {"DBInstanceClass": "db.t3.micro", "Engine": "postgres", "AllocatedStorage": 20}
        self.client("rds").create_db_instance(DBInstanceIdentifier="main", **database)
        self.client("s3").create_bucket(Bucket="kept")
        iam.create_user(UserName="deploy")
        trust = {
            "Effect": "Allow",
            "Principal": {"Service": "lambda.amazonaws.com"},
            "Action": "sts:AssumeRole",
        }
        policy, code = json.dumps({"Version": "2012-10-17", "Statement": [trust]}), io.BytesIO()
        with zipfile.ZipFile(code, "w") as archive:
            archive.writestr("main.py", "")
        self.client("lambda").create_function(
            FunctionName="resize",
            Runtime="python3.12",
            Handler="main.run",
            Role=iam.create_role(RoleName="resize", AssumeRolePolicyDocument=policy)["Role"]["Arn"],
            Code={"ZipFile": code.getvalue()},
            Environment={"Variables": {"PASSWORD": "sesame"}},
        )

        self.configure("aws_metadata")
        self.ingest()
        found = collections.defaultdict(list)
        for event in self.events():
            found[event["source"]].append(json.loads(event["message"]))
        self.assertEqual(len(found), 16, sorted(found))
        self.assertEqual(
            [it["tagSet"] for it in found["ec2_instances"]], [[{"key": "team", "value": "a & b"}]] * 2
        )
        self.assertEqual(len(found["vpc_subnets"]), len(ec2.describe_subnets()["Subnets"]))
        self.assertIsInstance(found["rds_instances"][0]["DBParameterGroups"], list)
